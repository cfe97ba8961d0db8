"""With no training row left to get right, AdaBoost still lowers its loss and its test error."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_hastie_10_2

from stagewise import AdaBoostClassifier, plot

X, y = make_hastie_10_2(12_000, random_state=0)  # ten normal columns; is the row far from 0?
X, y, X_test, y_test = X[:2000], y[:2000], X[2000:], y[2000:]

model = AdaBoostClassifier(n_estimators=400, max_leaf_nodes=8).fit(X, y)
train_error = np.array([np.mean(labels != y) for labels in model.staged_predict(X)])
test_error = np.array([np.mean(labels != y_test) for labels in model.staged_predict(X_test)])
loss = model.history_["train_loss"]
perfect = int(np.argmax(train_error == 0)) + 1

left, middle, right = plot.panels(3)
rounds = np.arange(1, 401)
left.plot(rounds, train_error, label="training")
left.plot(rounds, test_error, label="test")
left.set(title="Error", xlabel="round")
middle.semilogy(rounds, loss)
middle.set(title="Exponential loss in training", xlabel="round")
for ax in left, middle:
    ax.axvline(perfect, color="grey", linestyle="--", label="no training errors")
left.legend(frameon=False)
plot.margins(model, X, y, [10, perfect, 400], ax=right).set_xlim(-0.4, 0.7)

for number in perfect, 400:
    print(f"Round {number}: loss {loss[number - 1]:.2g}, test error {test_error[number - 1]:.1%}")
plt.show()
