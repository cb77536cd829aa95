//go:build gpu

package cuda

import (
	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cuda/internal/launch"
)

func (p *pass) adamW(s *backend.Step) {
	count := s.Out[0].Cols
	shape := launch.Sweep(p.device.Card, count)
	squares := p.take(4 * shape.Grid[0])
	p.launch("adamw", "sumSquares", shape, integer(count), at(s.Out[1]), squares)
	p.launch("adamw", "rootOfSum", launch.Shape{Grid: [3]int{1}, Threads: shape.Threads}, integer(shape.Grid[0]), squares, at(s.Out[4]))
	for _, g := range s.Groups {
		p.launch("adamw", "adamW", launch.Sweep(p.device.Card, g.To-g.From), integer(g.From), integer(g.To), float(g.RateFactor), flag(g.Decays), p.block,
			at(s.Out[0]), at(s.Out[1]), at(s.Out[2]), at(s.Out[3]), at(s.Out[4]), optional(s.Out, 5))
	}
}
