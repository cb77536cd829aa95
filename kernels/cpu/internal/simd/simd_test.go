package simd

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/minigpt-go/minigpt/internal/base/dtype"
)

// operands makes the same random operands for a set and for its reference. Each has
// guard values before it and a faulting page after it.
type operands struct {
	t      *testing.T
	random *rand.Rand
	all    [][]float32
}

const guardLength = 32

func (o *operands) floats(count int) []float32 {
	guarded := dtype.View[float32](beforeGuardPage(o.t, 4*(guardLength+count)))
	for i := range guarded {
		guarded[i] = float32(o.random.NormFloat64())
	}
	o.all = append(o.all, guarded)
	return guarded[guardLength:]
}

// wide reaches far into the tails of the activations.
func (o *operands) wide(count int) []float32 {
	x := o.floats(count)
	for i, v := range x {
		x[i] = v * v * v * 4
	}
	return x
}

// stored has gaps between its rows, which hold NaN.
func (o *operands) stored(typ dtype.Type, rows, cols int) Stored {
	stride := cols + 3
	values := make([]float32, (rows-1)*stride+cols)
	for i := range values {
		values[i] = float32(math.NaN())
		if i%stride < cols {
			values[i] = float32(o.random.NormFloat64())
		}
	}
	data := beforeGuardPage(o.t, len(values)*typ.Size())
	typ.Encode(data, values)
	return Stored{Data: data, Type: typ, Stride: stride}
}

func (o *operands) result(values ...float32) { o.all = append(o.all, values) }

// compare runs use on each assembly set and its reference, and compares all operands and results.
func compare(t *testing.T, name string, tolerance float64, use func(*Set, *operands)) {
	t.Helper()
	for _, set := range assemblySets() {
		t.Run(set.Name+"/"+name, func(t *testing.T) {
			got := &operands{t: t, random: rand.New(rand.NewPCG(1, 2))}
			want := &operands{t: t, random: rand.New(rand.NewPCG(1, 2))}
			use(set, got)
			use(plainSet(set.TileRows, set.TileCols), want)
			for operand, values := range want.all {
				for i, w := range values {
					g := got.all[operand][i]
					if g != w && !(math.Abs(float64(g-w)) <= tolerance*(1+math.Abs(float64(w)))) {
						t.Fatalf("operand %d, element %d of %d with the guard: got %g, want %g", operand, i, len(values), g, w)
					}
				}
			}
		})
	}
}

func needAssembly(t *testing.T) {
	t.Helper()
	if len(assemblySets()) == 0 {
		t.Skip("this machine or build has no assembly to compare with plain Go")
	}
}

var vectorUses = map[string]func(s *Set, o *operands, n int){
	"Add":             func(s *Set, o *operands, n int) { s.Add(o.floats(n), o.floats(n), o.floats(n)) },
	"Scale":           func(s *Set, o *operands, n int) { s.Scale(o.floats(n), o.floats(n), 1.7) },
	"Sum":             func(s *Set, o *operands, n int) { o.result(s.Sum(o.floats(n)) / 4) },
	"Dot":             func(s *Set, o *operands, n int) { o.result(s.Dot(o.floats(n), o.floats(n)) / 4) },
	"SquaredDistance": func(s *Set, o *operands, n int) { o.result(s.SquaredDistance(o.floats(n), 0.7)) },
	"Max": func(s *Set, o *operands, n int) {
		x := o.floats(n)
		for i := range x {
			x[i] -= 10 // below the zeros that a masked load brings
		}
		o.result(s.Max(x))
	},
	"Exp":           func(s *Set, o *operands, n int) { o.result(s.Exp(o.floats(n), o.floats(n), 0.5, 1.3)) },
	"SoftmaxGrad":   func(s *Set, o *operands, n int) { s.SoftmaxGrad(o.floats(n), o.floats(n), o.floats(n), 0.3, 0.6) },
	"GELU":          func(s *Set, o *operands, n int) { s.GELU(o.floats(n), o.wide(n)) },
	"ExactGELU":     func(s *Set, o *operands, n int) { s.ExactGELU(o.floats(n), o.wide(n)) },
	"GELUGrad":      func(s *Set, o *operands, n int) { s.GELUGrad(o.floats(n), o.floats(n), o.wide(n)) },
	"ExactGELUGrad": func(s *Set, o *operands, n int) { s.ExactGELUGrad(o.floats(n), o.floats(n), o.wide(n)) },
	"ReLU":          func(s *Set, o *operands, n int) { s.ReLU(o.floats(n), o.wide(n)) },
	"Sigmoid":       func(s *Set, o *operands, n int) { s.Sigmoid(o.floats(n), o.wide(n)) },
	"ReLUGrad":      func(s *Set, o *operands, n int) { s.ReLUGrad(o.floats(n), o.floats(n), o.floats(n)) },
	"SigmoidGrad":   func(s *Set, o *operands, n int) { s.SigmoidGrad(o.floats(n), o.floats(n), o.floats(n)) },
	"SwiGLU":        func(s *Set, o *operands, n int) { s.SwiGLU(o.floats(n), o.wide(n), o.floats(n)) },
	"SwiGLUGrad": func(s *Set, o *operands, n int) {
		s.SwiGLUGrad(o.floats(n), o.floats(n), o.floats(n), o.wide(n), o.floats(n))
	},
	"Normalize": func(s *Set, o *operands, n int) { s.Normalize(o.floats(n), o.floats(n), o.floats(n), 0.2, 1.4) },
	"NormGradSums": func(s *Set, o *operands, n int) {
		plain, weighted := s.NormGradSums(o.floats(n), o.floats(n), o.floats(n), o.floats(n), 0.2, 1.4)
		o.result(plain/8, weighted/8)
	},
	"NormGrad": func(s *Set, o *operands, n int) {
		s.NormGrad(o.floats(n), o.floats(n), o.floats(n), o.floats(n), 0.2, 1.4, -0.3, 0.8)
	},
	"Rotate": func(s *Set, o *operands, n int) {
		x, y := o.floats(n), o.floats(n)
		s.Rotate(o.floats(n), o.floats(n), x, y, o.floats(n), o.floats(n), 1)
		s.Rotate(x, y, x, y, o.floats(n), o.floats(n), -1)
	},
	"Dropout": func(s *Set, o *operands, n int) { s.Dropout(o.floats(n), o.floats(n), o.random.Uint32(), 5<<20, 1.45) },
	"AdamW": func(s *Set, o *operands, n int) {
		second := o.floats(n)
		for i, v := range second {
			second[i] = v * v
		}
		s.AdamW(o.floats(n), o.floats(n), o.floats(n), second,
			AdamStep{GradScale: 0.7, Beta1: 0.9, Beta2: 0.95, Decay: 0.98, StepSize: 0.3, SecondScale: 1.2, Epsilon: 0.01})
	},
}

func TestVectorPrimitivesMatchPlainGo(t *testing.T) {
	needAssembly(t)
	for field := range reflect.TypeFor[Vector]().Fields() {
		use := vectorUses[field.Name]
		if use == nil {
			t.Fatalf("%s has no test", field.Name)
		}
		compare(t, field.Name, 3e-6, func(s *Set, o *operands) {
			for n := range 82 {
				use(s, o, n)
			}
			use(s, o, 257)
		})
	}
}

func TestTilesMatchPlainGo(t *testing.T) {
	needAssembly(t)
	for _, depth := range []int{1, 3, 4, 5, 8, 35} {
		compare(t, fmt.Sprint("depth ", depth), 1e-5, func(s *Set, o *operands) {
			for variant := range 8 * s.TileRows {
				tile := Tile{Rows: 1 + variant/8, Panels: 1 + variant%3, Depth: depth, ATransposed: variant&1 != 0}
				cols := tile.Panels * s.TileCols
				tile.AStride, tile.BStride, tile.CStride, tile.AddendStride = 37, s.TileCols+1, cols+5, cols+2
				tile.PanelStride = depth*tile.BStride + 7
				if tile.ATransposed {
					tile.A = o.floats((depth-1)*tile.AStride + tile.Rows)
				} else {
					tile.A = o.floats((tile.Rows-1)*tile.AStride + depth)
				}
				tile.B = o.floats(tile.Panels*tile.PanelStride - 8)
				tile.C = o.floats(tile.Rows*tile.CStride - 5)
				if variant&2 != 0 {
					tile.Bias = o.floats(cols)
				}
				if variant&4 != 0 {
					tile.Addend = o.floats(tile.Rows*tile.AddendStride - 2)
				}
				s.Multiply(&tile)
			}
		})
	}
}

func TestStripsMatchPlainGo(t *testing.T) {
	needAssembly(t)
	compare(t, "PackStrip", 0, func(s *Set, o *operands) {
		const depth, stride = 5, 19
		for rows := 1; rows <= s.TileRows; rows++ {
			strip := dtype.View[float32](beforeGuardPage(o.t, 4*s.StripLen(depth)))
			s.PackStrip(strip, o.floats((depth-1)*stride+rows), stride, depth, rows)
			for k := range depth {
				o.result(strip[k*s.TileRows:][:rows]...)
			}
		}
	})
}

func TestBandsHoldTheirStrips(t *testing.T) {
	const depth, stride = 5, 53
	for _, s := range Available() {
		for rows := 1; rows <= BandRows; rows++ {
			src := dtype.View[float32](beforeGuardPage(t, 4*((depth-1)*stride+rows)))
			for i := range src {
				src[i] = float32(i + 1)
			}
			band := dtype.View[float32](beforeGuardPage(t, 4*BandRows/s.TileRows*s.StripLen(depth)))
			s.PackBand(band, src, stride, depth, rows)
			for i := range depth * rows {
				k, row := i/rows, i%rows
				if got := band[row/s.TileRows*s.StripLen(depth)+k*s.TileRows+row%s.TileRows]; got != src[k*stride+row] {
					t.Fatalf("%s, %d rows: row %d at depth %d is %g", s.Name, rows, row, k, got)
				}
			}
		}
	}
}

func TestStoredPrimitivesMatchPlainGo(t *testing.T) {
	needAssembly(t)
	for _, typ := range []dtype.Type{dtype.F32, dtype.BF16, dtype.F16} {
		shapes := func(name string, tolerance float64, use func(s *Set, o *operands, depth, cols int)) {
			compare(t, name+"/"+typ.String(), tolerance, func(s *Set, o *operands) {
				for _, depth := range []int{1, 4, 7, 8, 16, 19, 48, 71} {
					for _, cols := range []int{1, 4, 7, 8, 16, 31, 32, 64, 77} {
						use(s, o, depth, cols)
					}
				}
			})
		}
		panels := func(s *Set, o *operands, depth, cols int) []float32 {
			return o.floats(depth * ((cols + s.TileCols - 1) / s.TileCols * s.TileCols))
		}
		shapes("Pack", 0, func(s *Set, o *operands, depth, cols int) {
			s.Pack(panels(s, o, depth, cols), o.stored(typ, depth, cols), depth, cols)
		})
		shapes("PackTransposed", 0, func(s *Set, o *operands, depth, cols int) {
			s.PackTransposed(panels(s, o, depth, cols), o.stored(typ, cols, depth), depth, cols)
		})
		shapes("Combine", 1e-5, func(s *Set, o *operands, depth, cols int) {
			s.Combine(o.floats(cols), o.floats(depth), o.stored(typ, depth, cols))
		})
		shapes("Dots", 1e-5, func(s *Set, o *operands, depth, cols int) {
			w := o.stored(typ, cols, depth)
			for rows := 1; rows <= s.TileRows/2+1; rows++ {
				s.Dots(o.floats(rows*(cols+2)-2), cols+2, o.floats(rows*(depth+1)-1), depth+1, w, rows, cols, depth)
			}
		})
	}
}

func TestExpIsAccurateAndFlushes(t *testing.T) {
	x := []float32{float32(math.Inf(-1)), -3e38, -1e9, -200, -88}
	for v := float32(-56); v < 79; v += 0.013 {
		x = append(x, v)
	}
	for _, set := range Available() {
		got := make([]float32, len(x))
		set.Exp(got, x, 0, 1)
		for i, v := range x {
			want := math.Exp(float64(v))
			if v < ExpFloor {
				want = 0
			}
			if !(math.Abs(float64(got[i])-want) <= 3e-7*want) {
				t.Fatalf("%s: exp(%g) = %g, want %g", set.Name, v, got[i], want)
			}
		}
	}
}

func TestNaNSurvives(t *testing.T) {
	const n = 45
	ones := slices.Repeat([]float32{1}, n)
	for _, s := range Available() {
		for name, apply := range map[string]func(dst, x []float32){
			"softmax":       func(dst, x []float32) { s.Scale(dst, ones, s.Exp(dst, x, s.Max(x), 1)) },
			"GELU":          s.GELU,
			"ExactGELU":     s.ExactGELU,
			"GELUGrad":      func(dst, x []float32) { s.GELUGrad(dst, ones, x) },
			"ExactGELUGrad": func(dst, x []float32) { s.ExactGELUGrad(dst, ones, x) },
			"ReLU":          s.ReLU,
			"Sigmoid":       s.Sigmoid,
			"SwiGLU":        func(dst, x []float32) { s.SwiGLU(dst, x, ones) },
			"Dropout":       func(dst, x []float32) { s.Dropout(dst, x, 1, 1<<23, 2) },
			"AdamW": func(dst, x []float32) {
				s.AdamW(dst, x, make([]float32, n), make([]float32, n), AdamStep{1, 0.9, 0.9, 1, 1, 1, 1})
			},
		} {
			for i := range n {
				dst, x := make([]float32, n), slices.Clone(ones)
				x[i] = float32(math.NaN())
				if apply(dst, x); !math.IsNaN(float64(dst[i])) {
					t.Fatalf("%s: %s made %g of a NaN at %d", s.Name, name, dst[i], i)
				}
			}
		}
	}
}

func TestIdleMomentsReachZeroWithoutBecomingDenormal(t *testing.T) {
	for _, s := range Available() {
		weights, grads, first, second := []float32{1}, []float32{0}, []float32{-1}, []float32{1}
		for range 1000 {
			s.AdamW(weights, grads, first, second, AdamStep{1, 0.9, 0.9, 1, 1e-3, 1, 1e-8})
		}
		if first[0] != 0 || second[0] != 0 {
			t.Errorf("%s: the moments are %g and %g", s.Name, first[0], second[0])
		}
	}
}

// The generator's register allocator spills into registers that only AVX-512 has, and says nothing.
func TestAVX2UsesOnlyItsOwnRegisters(t *testing.T) {
	source, err := os.ReadFile("kernels_amd64.s")
	if err != nil {
		t.Skip("the assembly's source is not beside the test binary")
	}
	foreign := regexp.MustCompile(`\b([XY](1[6-9]|[23]\d)|[ZK]\d+)\b`)
	for _, function := range strings.Split(string(source), "\nTEXT ")[1:] {
		name, body, _ := strings.Cut(function, "(")
		if !strings.HasSuffix(name, "AVX2") {
			continue
		}
		if register := foreign.FindString(body); register != "" {
			t.Errorf("%s uses %s", name, register)
		}
	}
}
