"""From the tables, labels and weights that users bring to plain numbers.

Every column takes one route: a `Source` holds it as its library does, `read_vector` types it as
`Numbers` or `Coded`, and `encode_column` gives the numbers that trees see. In a fit,
`learn_column` first describes it as a `Column` of the `Schema`.
"""
