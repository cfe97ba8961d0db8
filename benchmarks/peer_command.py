"""What a user of another library would write in place of `stagewise fit` and `stagewise predict`.

python peer_command.py LIBRARY fit|predict TABLE MODEL OUTPUT
"""

import sys

import polars
from libraries import LIBRARIES, Settings

name, action, table, model, output = sys.argv[1:]
library = LIBRARIES[name]
frame = polars.read_csv(table) if table.endswith(".csv") else polars.read_parquet(table)
X, y = frame.drop("target").to_numpy(), frame["target"].to_numpy()
if action == "fit":
    library.save(library.fit(Settings(classify=False), X, y), model)
else:
    loaded = library.load(model)
    predict = getattr(loaded, "inplace_predict", loaded.predict)  # XGBoost's call for arrays
    polars.DataFrame({"prediction": predict(X)}).write_csv(output)
