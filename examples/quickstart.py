"""Fit, score, save, load and predict on the Wisconsin breast cancer table."""

from pathlib import Path
from tempfile import TemporaryDirectory

from sklearn.datasets import load_breast_cancer
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import train_test_split

from stagewise import GradientBoostingClassifier, load

tumours = load_breast_cancer()
diagnoses = tumours.target_names[tumours.target]  # "malignant" or "benign"
X_train, X_test, y_train, y_test = train_test_split(
    tumours.data, diagnoses, stratify=diagnoses, random_state=0
)

model = GradientBoostingClassifier(random_state=0).fit(X_train, y_train)
baseline = DummyClassifier().fit(X_train, y_train)
print(f"Fitted {model.n_estimators_} rounds on {len(y_train)} tumours.")
print(f"Accuracy on {len(y_test)} others: {model.score(X_test, y_test):.1%}")
print(f"Always guessing the commonest class: {baseline.score(X_test, y_test):.1%}")

with TemporaryDirectory() as folder:
    path = Path(folder, "tumours.model")
    model.save(path)
    loaded = load(path)
    print(f"Saved and loaded a model of {path.stat().st_size:,} bytes. It predicts:")

labels, probabilities = loaded.predict(X_test[:5]), loaded.predict_proba(X_test[:5])
for label, probability, truth in zip(labels, probabilities.max(axis=1), y_test[:5], strict=True):
    print(f"  {label:9} with probability {probability:.3f} (truly {truth})")
