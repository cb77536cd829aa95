package portable

import (
	"fmt"
	"strings"
)

// weightTypes are named as in package dtype.
var weightTypes = []string{"F32", "BF16", "F16"}

// set emits a target's kernels, and the Go function that puts them in a simd.Set.
type set struct {
	Target
	source *strings.Builder
}

// Generate emits the kernels of each target, and writes their constructors to a Go file.
func Generate(file string, targets ...Target) {
	var source strings.Builder
	source.WriteString("package simd\n\nimport \"github.com/minigpt-go/minigpt/internal/base/dtype\"\n")
	for _, t := range targets {
		s, name := set{t, &source}, strings.ToLower(t.Name)
		fmt.Fprintf(&source, "\nfunc %sSet() *Set {\n\ts := plainSet(%d, %d)\n", name, t.TileRows, t.TileCols)
		fmt.Fprintf(&source, "\ts.Name, s.Description, s.matrix.lanes = %q, %q, %d\n", name, t.Description, t.Lanes)
		s.reductions()
		s.arithmetic()
		s.activations()
		s.norms()
		s.dropout()
		s.adamW()
		s.products()
		source.WriteString("\treturn s\n}\n")
	}
	WriteFile(file, source.String())
}

// function starts the kernel for a field of simd.Set.
func (s set) function(field, name, signature string) {
	s.Function(name+s.Name, signature)
	fmt.Fprintf(s.source, "\ts.%s = %s\n", field, name+s.Name)
}

// rowsFunction starts the next kernel of a field that lists one for each number of rows.
func (s set) rowsFunction(field, name string, rows int, signature string) {
	name = fmt.Sprint(name, rows, s.Name)
	s.Function(name, signature)
	fmt.Fprintf(s.source, "\ts.%s = append(s.%[1]s, %s)\n", field, name)
}

func (s set) elementwise(field, name, signature string, unroll int) kernel {
	s.function(field, name, signature)
	return kernel{s.Elementwise(unroll), s.Base2Sigmoid}
}

// products leaves the bodies to the back end, as they depend on its registers and addressing.
func (s set) products() {
	for rows := 1; rows <= s.TileRows; rows++ {
		s.rowsFunction("matrix.tiles", "tile", rows, "(t *Tile)")
		s.Tile(rows, false)
		s.rowsFunction("matrix.transposedTiles", "transposedTile", rows, "(t *Tile)")
		s.Tile(rows, true)
	}
	s.function("matrix.packStrip", "packStrip", "(dst, src []float32, stride, depth, rows int)")
	s.PackStrip()
	if isa, ok := s.ISA.(interface{ PackBand() }); ok {
		s.function("matrix.packBand", "packBand", "(dst, src []float32, stride, depth, stripLen int)")
		isa.PackBand()
	}
	for _, w := range weightTypes {
		index := "[dtype." + w + "]"
		s.function("matrix.packPanels"+index, "packPanels"+w, "(dst []float32, src []byte, stride, depth, panels int)")
		s.PackPanels(w)
		s.function("matrix.transpose"+index, "transpose"+w, "(dst []float32, src []byte, stride, depth int)")
		s.Transpose(w)
		s.function("matrix.combine"+index, "combine"+w, "(dst, x []float32, w []byte, stride int)")
		s.Combine(w)
		for rows := 1; rows <= s.TileRows/2; rows++ {
			s.rowsFunction("matrix.dots"+index, "dots"+w+"x", rows,
				"(dst []float32, dstStride int, x []float32, xStride int, w []byte, stride, depth, cols int)")
			s.Dots(w, rows)
		}
	}
}
