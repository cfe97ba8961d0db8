"""Why a model predicts what it does, and which rows it doubts."""
