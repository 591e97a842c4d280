"""What still points at the original module once `nn.DataParallel` has made a replica of it.

A replica is a shallow copy of `__dict__` in which only parameters, buffers and children are
replaced. Everything else, bound methods and plain lists included, is shared with the original.
"""
