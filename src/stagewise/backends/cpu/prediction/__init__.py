"""Running a frozen forest over a table."""

from stagewise.backends.cpu.prediction.predictor import MedianPredictor, Predictor, weighted_medians

__all__ = ["MedianPredictor", "Predictor", "weighted_medians"]
