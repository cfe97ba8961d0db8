"""Finding the best split of each new node. In the order of the work:

planning    which nodes need a histogram, which get one by subtraction, and the threads' tasks
dense       the tasks: build a histogram, subtract it from the parent's, and scan both
histograms  the kernels that sum rows into bins
thresholds  the scan of one feature's histogram; `categories` first sorts a categorical one's bins
sparse      the same search for features that are stored as their non-default entries
exchange    the sums of histograms across workers, and their choice of splits
search      the settings and results that they share
"""
