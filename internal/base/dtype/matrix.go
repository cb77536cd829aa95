package dtype

// Matrix is rows of any type.
type Matrix struct {
	Type       Type
	Data       []byte
	Rows, Cols int
}

// at returns the panel from the block that holds an element on, and the row within it.
func (m Matrix) at(row, col int) ([]byte, int) {
	within := row % formats[m.Type].blockRows
	return m.Data[m.Type.MatrixSize(row-within, m.Cols)+m.Type.MatrixSize(1, col):], within
}

// Row widens one row into dst.
func (m Matrix) Row(dst []float32, row int) {
	panel, within := m.at(row, 0)
	formats[m.Type].widen(dst[:m.Cols], panel, within)
}

// SetRows stores values, which are whole rows from first on.
func (m Matrix) SetRows(first int, values []float32) {
	for i := range len(values) / m.Cols {
		panel, within := m.at(first+i, 0)
		formats[m.Type].narrow(panel, values[i*m.Cols:][:m.Cols], within)
	}
}

// SetColumns stores values, which are whole columns from first on. They must start and
// end where blocks or the matrix do.
func (m Matrix) SetColumns(first int, values []float32) {
	run := make([]float32, len(values)/m.Rows)
	for row := range m.Rows {
		for i := range run {
			run[i] = values[i*m.Rows+row]
		}
		panel, within := m.at(row, first)
		formats[m.Type].narrow(panel, run, within)
	}
}
