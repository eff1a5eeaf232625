cdef class Tally:
    cdef long* cells

    cdef void add(self, long index) noexcept:
        self.cells[index] += 1

    def read_all(self):
        self.add(3)
