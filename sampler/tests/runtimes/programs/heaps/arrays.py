"""numpy's arrays. Only one that owns its data counts it."""

import numpy
from scale import floats, report_and_wait, sized, weights

MATRIX = sized("__main__.MATRIX", numpy.ones((300, 1, 500)))
COLUMNS = sized("__main__.COLUMNS", numpy.ones((300, 500), dtype="int16", order="F"))
VIEW = sized("__main__.VIEW;numpy.ndarray;numpy.ndarray", numpy.ones(100_000))[::2]
OBJECTS = numpy.array(floats(), dtype=object)
weights["__main__.OBJECTS"] = OBJECTS.nbytes + sum(item.__sizeof__() for item in OBJECTS)
report_and_wait()
