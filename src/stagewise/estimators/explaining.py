"""The methods that explain a fitted model, or hand it to other tools."""


class Explaining:
    pass
