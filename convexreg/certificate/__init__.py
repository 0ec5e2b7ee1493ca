"""The duality gap and the KKT conditions of a solution, computed from the data. No solver is imported here.

`bound.certify_batch` turns `LossStatistics` and `PenaltyStatistics` into a lower bound, and `verdict` turns
the bounds into a gap and a verdict. The entry points differ only in how they produce the statistics:

=================  ===============================================================
`check`            One solution of any problem, with every refinement of the bound
`linear`           Many solutions under a smooth loss, from the rows or `moments`
`subsets`          Many support vector machines, each on a subset of the rows
`leave_one_out`    Problems that lack one row each
`partitions`       One solution, from sums over partitions of the rows
=================  ===============================================================
"""
