package cpu

import (
	"fmt"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
)

// BenchmarkCachedAttention decodes one token over pages too many for the processor's caches.
func BenchmarkCachedAttention(b *testing.B) {
	const layers, headDim, pageCount = 48, 64, 30
	for _, heads := range []backend.AttentionSpec{{Heads: 12, KVHeads: 12}, {Heads: 9, KVHeads: 3}} {
		op := backend.Op{AttentionSpec: heads}
		b.Run(fmt.Sprintf("heads=%d/kv=%d", op.Heads, op.KVHeads), func(b *testing.B) {
			check := func(err error) {
				if err != nil {
					b.Fatal(err)
				}
			}
			d, err := New(0)
			check(err)
			defer d.Close()
			pages, err := d.NewPageStore(backend.PageShape{Layers: layers, KVHeads: op.KVHeads, HeadDim: headDim})
			check(err)
			check(pages.Reserve(pageCount))
			segment := backend.Segment{Past: pageCount*backend.PageTokens - 1, Rows: 1}
			for i, page := range pages.(*pageStore).pages {
				for j := range page {
					page[j] = 1 // memory never written is all one physical page
				}
				segment.Pages = append(segment.Pages, int32(i))
			}
			row := func(heads int) []backend.Tensor {
				return []backend.Tensor{{Buffer: &buffer{make([]byte, 4*heads*headDim)}, Rows: 1, Cols: heads * headDim}}
			}
			program := &backend.Program{Pages: pages}
			op.Kind, op.HeadDim = backend.CachedAttention, headDim
			for op.Layer = 0; op.Layer < layers; op.Layer++ {
				program.Steps = append(program.Steps, backend.Step{Op: op, In: row(op.Heads + 2*op.KVHeads), Out: row(op.Heads)})
			}
			executable, err := d.Compile(program)
			check(err)
			call := &backend.Call{Tokens: []int32{0}, Positions: []int32{int32(segment.Past)}, Segments: []backend.Segment{segment}}
			b.SetBytes(int64(pageCount * pages.Shape().PageBytes()))
			for b.Loop() {
				check(executable.Run(call))
			}
		})
	}
}
