"""A small HTTP service: post a JSON list of rows to /predict, and get each one's probabilities.

python examples/http_service.py              fits a model, serves it, calls it once, and ends
python examples/http_service.py churn.model  serves that classifier on localhost, port 8000
"""

import contextlib
import http.client
import json
import socket
import sys
import threading

import numpy as np
import pandas as pd
import uvicorn
from fastapi import FastAPI, HTTPException

import stagewise

Row = dict[str, bool | int | float | str | None]  # null is a missing value


def make_app(model):
    app = FastAPI()
    labels = [str(label) for label in model.classes_]

    @app.post("/predict")
    def predict(rows: list[Row]) -> list[dict[str, float]]:
        """Requests run on several threads, which may share a model."""
        try:
            # A dict takes microseconds, and a row that lacks a column is refused, not guessed at.
            probabilities = [model.predict_proba(row)[0].tolist() for row in rows]
        except (TypeError, ValueError) as error:
            raise HTTPException(422, str(error)) from None
        return [dict(zip(labels, each, strict=True)) for each in probabilities]

    return app


@contextlib.contextmanager
def serving(model):
    """Run the service on a free port of localhost, and yield a function that calls it."""
    server = uvicorn.Server(uvicorn.Config(make_app(model), log_level="warning"))

    def post(rows):
        with contextlib.closing(http.client.HTTPConnection(*listener.getsockname())) as client:
            headers = {"Content-Type": "application/json"}
            client.request("POST", "/predict", json.dumps(rows), headers)
            response = client.getresponse()
            return response.status, json.load(response)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield post
        finally:
            server.should_exit = True
            thread.join()


def churn_model():
    random = np.random.default_rng(0)
    plans, calls = random.choice(["basic", "plus"], 500), random.poisson(2, 500)
    leaves = calls + (plans == "basic") + random.normal(size=500) > 3
    X = pd.DataFrame({"plan": plans, "calls": calls})
    model = stagewise.GradientBoostingClassifier(random_state=0)
    return model.fit(X, np.where(leaves, "leaves", "stays"))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        uvicorn.run(make_app(stagewise.load(sys.argv[1])), host="127.0.0.1", port=8000)
    else:
        with serving(churn_model()) as post:
            print(*post([{"plan": "basic", "calls": 5}, {"plan": "plus", "calls": None}]))
