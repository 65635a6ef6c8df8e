# Trained members, laid out to predict many rows at a time. Part of _core.pyx.

cimport cython
from libc.stdint cimport int32_t, uint32_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from vmse._kernel._activations cimport Activation, activate
from vmse._kernel._dots cimport dot_vector
from vmse._kernel._entries cimport Entries, add_entries
from vmse._kernel._layouts cimport MEMBERS, UNITS, Matrix
from vmse._kernel._links cimport Link, apply_link
from vmse._kernel._lookups cimport category_rows, rank_as_share
from vmse._kernel._math cimport clamp
from vmse._kernel._panels cimport Batch, Panels, dense_batch, largest_rank, multiply
from vmse._kernel._vec cimport (
    FLUSH_SUBNORMALS, LANES, get_float_mode, prefetch, set_float_mode, splat, splat_bits,
    to_float, to_integer, uvec, vec,
)

cdef enum:
    # Rows go through the layers together: whole tiles and whole vectors on every level.
    BATCH_ROWS = 48
    # Members take turns on this many floats of inputs, over which their weights load once.
    BLOCK_FLOATS = 262_144
    # The last hidden layer is made and used this many vectors at a time, so it stays in L1.
    CHUNK_VECS = 8


cdef struct Request:
    const float* examples
    const int32_t* rows
    Py_ssize_t width, n_rows
    Entries entries
    # Either share * each output is added to `outputs`, or `hidden` is filled.
    double* outputs
    double share
    Py_ssize_t member_stride
    float* hidden


cdef struct Scratch:
    vec* inputs  # A block of rows, each as `read_row` leaves it.
    vec* units[2]  # A batch's activations, for even and odd depths.
    vec* outputs


@cython.final
cdef class Predictor(Memory):
    """Holds a copy of the weights. Calls change nothing, so threads can share it.

    A rank's own row and its hats add up to a broken line, which is kept as its value at each knot:
    two rows to read, however many levels there are. Its own row is left as zeros.
    """

    cdef Activation activation
    cdef Link link
    cdef Panels* layers
    cdef float* weights
    cdef Py_ssize_t n_layers, n_members, member_size, n_outputs, widest
    cdef Py_ssize_t n_dense, n_ranks, n_categorical, n_category_rows, first_category
    cdef float* n_cells  # For each rank.
    cdef uint32_t* first_knots  # For each rank, a row of the first layer's panels.
    # So few outputs would leave lanes idle, so each is a dot product, and rows fill the lanes.
    cdef bint has_few_outputs
    # The sparse inputs' rows are many and seldom read, so they stay where they are stored.
    cdef const float[:, ::1] stored
    cdef Py_ssize_t n_sparse, sparse_start

    def __init__(self, architecture, const float[:, ::1] weights):
        cdef Py_ssize_t member
        require(weights.shape[1] == architecture.n_stored, "weights")
        self.activation, self.link = architecture.activation_code, architecture.output_code
        self.n_members, self.n_outputs = weights.shape[0], architecture.n_outputs
        self.n_dense, self.n_categorical = architecture.n_dense, architecture.n_categorical
        self.n_category_rows = architecture.n_category_rows
        self.stored, self.n_sparse = weights, architecture.n_sparse
        self.sparse_start = architecture.sparse_block.start
        self.place_knots(architecture.hat_columns)
        self.place_layers(architecture.layer_sizes)
        self.weights = self.take(self.n_members * self.member_size)
        for member in range(self.n_members):
            self.copy_member(architecture, &weights[member, 0], self.member(member))

    cdef place_knots(self, tuple hat_columns):
        cdef Py_ssize_t level, rank, row = 1 + self.n_dense
        self.n_ranks = max(hat_columns, default=0)
        self.n_cells = self.take(self.n_ranks)
        self.first_knots = <uint32_t*>self.take(self.n_ranks)
        for level in range(len(hat_columns)):
            for rank in range(hat_columns[level]):
                self.n_cells[rank] = 2 << level
        for rank in range(self.n_ranks):
            self.first_knots[rank] = row
            row += <Py_ssize_t>self.n_cells[rank] + 1
        self.first_category = row
        require((row + self.n_category_rows) * 2 * LANES < 2**32, "hat_columns")

    cdef place_layers(self, tuple sizes):
        cdef Py_ssize_t depth, n_rows
        cdef Panels* layer
        self.n_layers = len(sizes)
        self.has_few_outputs = self.n_layers > 1 and self.n_outputs < PADDING
        self.layers = <Panels*>self.take(self.n_layers * sizeof(Panels) // sizeof(float))
        for depth in range(self.n_layers):
            layer = self.layers + depth
            layer.n_inputs = sizes[depth - 1] if depth else self.n_dense
            layer.n_units = sizes[depth]
            layer.n_vecs = round_up(layer.n_units, LANES) // LANES
            n_rows = 1 + layer.n_inputs if depth else self.first_category + self.n_category_rows
            layer.start, layer.panel_size = self.member_size, n_rows * 2 * LANES
            if self.has_few_outputs and depth == self.n_layers - 1:
                self.member_size += layer.n_units * round_up(layer.n_inputs, PADDING) + PADDING
            else:
                self.member_size += (layer.n_vecs + 1) // 2 * layer.panel_size
            if self.has_few_outputs and depth == self.n_layers - 2:
                self.widest = max(self.widest, min(layer.n_vecs, CHUNK_VECS))
            else:
                self.widest = max(self.widest, layer.n_vecs)

    cdef inline float* member(self, Py_ssize_t index) noexcept nogil:
        return self.weights + index * self.member_size

    cdef copy_member(self, architecture, const float* stored, float* member):
        cdef Py_ssize_t depth, j, start, bias_start
        cdef Panels* layer
        cdef vec* panel
        blocks = architecture.blocks
        for depth in range(self.n_layers):
            layer = self.layers + depth
            start, bias_start = blocks[2 * depth][0], blocks[2 * depth + 1][0]
            if self.has_few_outputs and depth == self.n_layers - 1:
                memcpy(member + layer.start, stored + start,
                       (bias_start + PADDING - start) * sizeof(float))
                break
            for j in range(layer.n_vecs):
                panel = <vec*>(member + layer.start + j // 2 * layer.panel_size) + j % 2
                panel[0] = (<const vec*>(stored + bias_start))[j]
                if 0 < depth == self.n_layers - 1:
                    copy_transposed(layer, stored + start, j * LANES, panel + 2)
                    continue
                copy_rows(layer, stored + start + j * LANES, layer.n_inputs, panel + 2)
                if depth == 0:
                    self.copy_lookups(architecture.hat_columns, stored + start + j * LANES, panel)

    cdef copy_lookups(self, tuple hat_columns, const float* stored, vec* panel):
        """One vector of each row that the first layer looks up."""
        cdef Py_ssize_t stride = round_up(self.layers.n_units, PADDING), level, rank, _cell
        cdef Py_ssize_t n_ranks, half
        cdef vec* knot
        for rank in range(self.n_ranks):
            knot = panel + 2 * self.first_knots[rank]
            knot[0] = splat(-0.5) * panel[2 + 2 * rank]
            knot[2 * <Py_ssize_t>self.n_cells[rank]] = splat(0.5) * panel[2 + 2 * rank]
            panel[2 + 2 * rank] = splat(0)
        stored += self.n_dense * stride
        for level in range(len(hat_columns)):
            n_ranks = hat_columns[level]
            for rank in range(self.n_ranks):
                knot = panel + 2 * self.first_knots[rank]
                half = 2 * (<Py_ssize_t>self.n_cells[rank] >> level + 1)
                # A hat peaks halfway between two knots, where the coarser levels are straight.
                for _cell in range(1 << level if half else 0):
                    knot[half] = splat(0.5) * (knot[0] + knot[2 * half])
                    if rank < n_ranks:
                        knot[half] = knot[half] + (<const vec*>stored)[0]
                        stored += stride
                    knot += 2 * half
        copy_rows(self.layers, stored, self.n_category_rows, panel + 2 * self.first_category)

    def add_outputs(self, examples, const int32_t[::1] rows, double share, double[:, :, ::1] out):
        cdef Request request
        require(out.shape[0] == 1 or out.shape[0] == self.n_members, "out")
        require(out.shape[1] == rows.shape[0] and out.shape[2] == self.n_outputs, "out")
        if rows.shape[0]:
            request.outputs, request.share, request.hidden = &out[0, 0, 0], share, NULL
            request.member_stride = out.shape[1] * out.shape[2] if out.shape[0] > 1 else 0
            self.answer(examples, rows, &request)

    def fill_hidden(self, examples, const int32_t[::1] rows, float[:, ::1] out):
        cdef Request request
        require(self.n_layers > 1 and out.shape[0] == rows.shape[0], "out")
        require(out.shape[1] == self.n_members * self.layers[self.n_layers - 2].n_units, "out")
        if rows.shape[0]:
            request.hidden = &out[0, 0]
            self.answer(examples, rows, &request)

    cdef answer(self, examples, const int32_t[::1] rows, Request* request):
        cdef const float[:, ::1] values = readable(examples, self.n_dense + self.n_categorical)
        cdef Py_ssize_t i, n_examples = examples.n_rows, n_rows = rows.shape[0]
        for i in range(n_rows):
            if not 0 <= rows[i] < n_examples:
                require(False, "rows")
        request.examples, request.width = &values[0, 0], values.shape[1]
        request.rows, request.n_rows = &rows[0], n_rows
        if self.n_sparse:
            request.entries = readable_entries(examples, self.n_sparse)

        cdef Py_ssize_t stride = self.first_batch(NULL, 0).stride, block_rows = BATCH_ROWS
        if self.n_members > 1:
            block_rows = round_up(BLOCK_FLOATS // stride + 1, BATCH_ROWS)
        cdef Py_ssize_t n_input_vecs = min(n_rows, block_rows) * stride // LANES
        cdef Py_ssize_t n_unit_vecs = min(n_rows, BATCH_ROWS) * self.widest
        cdef void* memory = malloc(
            (n_input_vecs + 2 * n_unit_vecs) * sizeof(vec) + (BATCH_ROWS + 1) * PADDING * 4
        )
        if memory == NULL:
            raise MemoryError
        cdef Scratch scratch
        scratch.inputs = <vec*>on_cache_line(memory)
        scratch.units[0] = scratch.inputs + n_input_vecs
        scratch.units[1] = scratch.units[0] + n_unit_vecs
        scratch.outputs = scratch.units[1] + n_unit_vecs
        cdef unsigned int float_mode = get_float_mode()
        with nogil:
            set_float_mode(float_mode | FLUSH_SUBNORMALS)
            for i from 0 <= i < n_rows by block_rows:
                self.answer_block(request, &scratch, i, min(i + block_rows, n_rows))
            set_float_mode(float_mode)
        free(memory)

    cdef inline Batch first_batch(self, const vec* inputs, Py_ssize_t n_rows) noexcept nogil:
        cdef Py_ssize_t knots = round_up(self.n_dense, LANES)
        cdef Py_ssize_t fractions = knots + round_up(self.n_ranks, LANES)
        cdef Py_ssize_t categories = 2 * fractions - knots
        return Batch(
            n_rows, categories + round_up(self.n_categorical, LANES),
            self.n_ranks, self.n_categorical,
            <const float*>inputs, <const uint32_t*>inputs + knots,
            <const float*>inputs + fractions, <const uint32_t*>inputs + categories, NULL, NULL,
        )

    cdef inline void read_row(self, const float* example, vec* inputs) noexcept nogil:
        """Writes the dense inputs and the look-ups where `first_batch` expects them."""
        cdef Batch batch = self.first_batch(inputs, 1)
        cdef uvec row_size = splat_bits(2 * LANES), cell
        cdef vec place
        cdef Py_ssize_t j
        for j in range((self.n_dense + LANES - 1) // LANES):
            inputs[j] = (<const vec*>example)[j]
        for j in range((self.n_ranks + LANES - 1) // LANES):
            place = rank_as_share(inputs[j]) * (<vec*>self.n_cells)[j]
            cell = to_integer(place)
            (<uvec*>batch.knots)[j] = ((<uvec*>self.first_knots)[j] + cell) * row_size
            (<vec*>batch.fractions)[j] = place - to_float(cell)
        for j in range((self.n_categorical + LANES - 1) // LANES):
            (<uvec*>batch.categories)[j] = row_size * category_rows(
                (<const vec*>(example + self.n_dense))[j], self.first_category, self.n_category_rows
            )

    cdef void answer_block(
        self, const Request* request, const Scratch* scratch, Py_ssize_t start, Py_ssize_t stop
    ) noexcept nogil:
        cdef Py_ssize_t row_vecs = self.first_batch(NULL, 0).stride // LANES, row, member, depth
        cdef Py_ssize_t n_whole = self.n_layers - 1
        cdef Batch batch
        if self.has_few_outputs or request.hidden != NULL:
            n_whole -= 1
        for row in range(start, stop):
            self.read_row(request.examples + request.rows[row] * request.width,
                          scratch.inputs + (row - start) * row_vecs)
        for member in range(self.n_members):
            if (stop - start) * self.n_ranks > self.first_category:
                # The rows will need most knots, and those load faster in order than at random.
                self.prefetch_knots(member)
            for row from start <= row < stop by BATCH_ROWS:
                batch = self.first_batch(
                    scratch.inputs + (row - start) * row_vecs, min(stop - row, BATCH_ROWS)
                )
                if self.n_sparse:
                    batch.entries, batch.rows = &request.entries, request.rows + row
                for depth in range(n_whole):
                    batch = self.hidden_units(member, depth, &batch, 0, self.layers[depth].n_vecs,
                                              scratch)
                if request.hidden != NULL:
                    self.write_hidden(member, &batch, scratch, request, row)
                elif self.has_few_outputs:
                    self.add_few_outputs(member, &batch, scratch, request, row)
                else:
                    self.add_many_outputs(member, &batch, scratch, request, row)

    cdef void prefetch_knots(self, Py_ssize_t member) noexcept nogil:
        cdef const float* panel = self.member(member)
        cdef Py_ssize_t _panel, i
        for _panel in range((self.layers.n_vecs + 1) // 2):
            for i from 0 <= i < self.first_category * 2 * LANES by PADDING:
                prefetch(panel + i)
            panel += self.layers.panel_size

    cdef void net_inputs(
        self, Py_ssize_t member, Py_ssize_t depth, const Batch* batch,
        Py_ssize_t first_vec, Py_ssize_t n_vecs, vec* out,
    ) noexcept nogil:
        multiply(self.member(member), self.layers + depth, batch, first_vec, n_vecs, out)
        if batch.entries != NULL:
            self.add_sparse_inputs(member, batch, first_vec, n_vecs, out)
        if batch.n_ranks and largest_rank(batch) > 0.5:
            self.extend_lines(member, batch, first_vec, n_vecs, out)

    cdef void extend_lines(
        self, Py_ssize_t member, const Batch* batch,
        Py_ssize_t first_vec, Py_ssize_t n_vecs, vec* out,
    ) noexcept nogil:
        """Past the last knot, a rank's own row goes on alone."""
        cdef Py_ssize_t stride = round_up(self.layers.n_units, PADDING), row, rank, j
        cdef const vec* own
        cdef vec value, beyond
        for row in range(batch.n_rows):
            for rank in range(batch.n_ranks):
                value = splat(batch.dense[row * batch.stride + rank])
                beyond = value - clamp(value, -0.5, 0.5)
                own = <const vec*>&self.stored[member, rank * stride] + first_vec
                for j in range(n_vecs):
                    out[row * n_vecs + j] = multiply_add(beyond, own[j], out[row * n_vecs + j])

    cdef void add_sparse_inputs(
        self, Py_ssize_t member, const Batch* batch,
        Py_ssize_t first_vec, Py_ssize_t n_vecs, vec* out,
    ) noexcept nogil:
        cdef float* first = <float*>&self.stored[member, self.sparse_start] + first_vec * LANES
        cdef Matrix rows = Matrix(first, 0, n_vecs, round_up(self.layers.n_units, PADDING))
        cdef Py_ssize_t row
        for row in range(batch.n_rows):
            add_entries(batch.entries, batch.rows[row], rows, out + row * n_vecs)

    cdef Batch hidden_units(
        self, Py_ssize_t member, Py_ssize_t depth, const Batch* batch,
        Py_ssize_t first_vec, Py_ssize_t n_vecs, const Scratch* scratch,
    ) noexcept nogil:
        """At most `n_vecs` vectors of a layer's activations."""
        cdef vec* units = scratch.units[depth % 2]
        n_vecs = min(n_vecs, self.layers[depth].n_vecs - first_vec)
        self.net_inputs(member, depth, batch, first_vec, n_vecs, units)
        activate(self.activation, units, NULL, batch.n_rows * n_vecs, False)
        return dense_batch(units, batch.n_rows, n_vecs)

    cdef void write_hidden(
        self, Py_ssize_t member, const Batch* batch, const Scratch* scratch,
        const Request* request, Py_ssize_t first_row,
    ) noexcept nogil:
        cdef Py_ssize_t depth = self.n_layers - 2, n_units = self.layers[depth].n_units, j, row
        cdef float* out = request.hidden + (first_row * self.n_members + member) * n_units
        cdef Batch chunk
        for j from 0 <= j < self.layers[depth].n_vecs by CHUNK_VECS:
            chunk = self.hidden_units(member, depth, batch, j, CHUNK_VECS, scratch)
            for row in range(batch.n_rows):
                memcpy(out + row * self.n_members * n_units + j * LANES,
                       chunk.dense + row * chunk.stride,
                       min(chunk.stride, n_units - j * LANES) * sizeof(float))

    cdef void add_few_outputs(
        self, Py_ssize_t member, const Batch* batch, const Scratch* scratch,
        const Request* request, Py_ssize_t first_row,
    ) noexcept nogil:
        cdef Py_ssize_t depth = self.n_layers - 2, n_outputs = self.n_outputs, j, k, row, lane
        cdef Py_ssize_t stride = round_up(self.layers[depth].n_units, PADDING)
        cdef const float* top = self.member(member) + self.layers[depth + 1].start
        cdef double* out = outputs_at(request, member, first_row * n_outputs)
        cdef vec* sums  # A vector of rows for each output.
        cdef Batch chunk
        for row from 0 <= row < batch.n_rows by LANES:
            for k in range(n_outputs):
                scratch.outputs[row // LANES * n_outputs + k] = splat(top[n_outputs * stride + k])
        for j from 0 <= j < self.layers[depth].n_vecs by CHUNK_VECS:
            chunk = self.hidden_units(member, depth, batch, j, CHUNK_VECS, scratch)
            add_products(&chunk, top + j * LANES, stride, n_outputs, scratch.outputs)
        for row from 0 <= row < batch.n_rows by LANES:
            sums = scratch.outputs + row // LANES * n_outputs
            apply_link(self.link, sums, n_outputs, n_outputs, MEMBERS)
            for k in range(n_outputs):
                for lane in range(min(LANES, batch.n_rows - row)):
                    out[(row + lane) * n_outputs + k] += request.share * (<float*>(sums + k))[lane]

    cdef void add_many_outputs(
        self, Py_ssize_t member, const Batch* batch, const Scratch* scratch,
        const Request* request, Py_ssize_t first_row,
    ) noexcept nogil:
        cdef Py_ssize_t depth = self.n_layers - 1, n_vecs = self.layers[depth].n_vecs, row, k
        cdef Py_ssize_t n_outputs = self.n_outputs
        cdef double* out = outputs_at(request, member, first_row * n_outputs)
        cdef double share = request.share
        cdef vec* units = scratch.units[depth % 2]
        self.net_inputs(member, depth, batch, 0, n_vecs, units)
        for row in range(batch.n_rows):
            apply_link(self.link, units + row * n_vecs, n_vecs, n_outputs, UNITS)
        for row in range(batch.n_rows):
            for k in range(n_outputs):
                out[row * n_outputs + k] += share * (<float*>(units + row * n_vecs))[k]


cdef inline double* outputs_at(
    const Request* request, Py_ssize_t member, Py_ssize_t place
) noexcept nogil:
    return request.outputs + member * request.member_stride + place


cdef void add_products(
    const Batch* batch, const float* weights, Py_ssize_t stride, Py_ssize_t n_outputs, vec* sums
) noexcept nogil:
    """Adds each row's product with each output's weights to sums, (vectors of rows, outputs)."""
    cdef Matrix rows
    cdef Py_ssize_t row, k
    cdef const vec* own
    rows.weights, rows.n_rows = <float*>batch.dense, batch.n_rows
    rows.stride, rows.n_vecs = batch.stride, batch.stride // LANES
    for row from 0 <= row < batch.n_rows by LANES:
        for k in range(n_outputs):
            own = <const vec*>(weights + k * stride)
            sums[k] = sums[k] + dot_vector(rows, row, own, NULL, False)
        sums += n_outputs


cdef void copy_rows(
    const Panels* layer, const float* stored, Py_ssize_t n_rows, vec* panel
) noexcept nogil:
    cdef Py_ssize_t i, stride = round_up(layer.n_units, PADDING)
    for i in range(n_rows):
        panel[2 * i] = (<const vec*>(stored + i * stride))[0]


cdef void copy_transposed(
    const Panels* layer, const float* stored, Py_ssize_t first_unit, vec* panel
) noexcept nogil:
    cdef Py_ssize_t i, lane, stride = round_up(layer.n_inputs, PADDING)
    for lane in range(min(LANES, layer.n_units - first_unit)):
        for i in range(layer.n_inputs):
            (<float*>(panel + 2 * i))[lane] = stored[(first_unit + lane) * stride + i]
