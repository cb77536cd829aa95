package grammar

import (
	"cmp"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// maxDigits bounds a number's digits before its point, and after, so that a model cannot stall in them.
const maxDigits = 30

// bound is one end of a range of numbers.
type bound struct {
	value     *big.Rat
	exclusive bool
}

// admits reports whether x is on the given side of b: 1 for above, -1 for below.
func (b bound) admits(x *big.Rat, side int) bool {
	order := x.Cmp(b.value)
	return order == side || order == 0 && !b.exclusive
}

// nearest is the admitted multiple of 1/scale that is nearest to b, times scale.
func (b bound) nearest(side int, scale *big.Int, isInteger bool) *big.Int {
	value := b.value
	if f, _ := value.Float64(); b.exclusive && !isInteger {
		// Readers round to float64, in which 0.99999999999999999 is not below 1.
		if inner, ok := new(big.Rat).SetString(strconv.FormatFloat(math.Nextafter(f, math.Inf(side)), 'e', -1, 64)); ok {
			value = inner
		}
	}
	n := new(big.Int).Mul(value.Num(), scale)
	n.Quo(n, value.Denom())
	if x := new(big.Rat).SetFrac(n, scale); !b.admits(x, side) || x.Cmp(value) == -side {
		n.Add(n, big.NewInt(int64(side)))
	}
	return n
}

// numberRange is the numbers between some bounds, by sign. A side with no number is the zero value.
type numberRange struct{ positive, negative magnitude }

func newNumberRange(lower, upper []bound, isInteger bool) numberRange {
	places := maxDigits
	if isInteger {
		places = 0
	}
	power := func(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }
	scale, one := power(places), big.NewInt(1)
	high := new(big.Int).Sub(power(maxDigits+places), one)
	low := new(big.Int).Neg(high)
	for _, b := range lower {
		low = larger(low, b.nearest(1, scale, isInteger))
	}
	for _, b := range upper {
		if n := b.nearest(-1, scale, isInteger); n.Cmp(high) < 0 {
			high = n
		}
	}
	return numberRange{
		positive: newMagnitude(larger(low, new(big.Int)), high, places),
		negative: newMagnitude(larger(new(big.Int).Neg(high), one), new(big.Int).Neg(low), places),
	}
}

func larger(a, b *big.Int) *big.Int {
	if a.Cmp(b) < 0 {
		return b
	}
	return a
}

func (r numberRange) term(c *cache) *term {
	return c.alt(r.positive.term(c), c.cat(c.byte('-'), r.negative.term(c)))
}

// magnitude is the decimals from low to high, with no sign or exponent. The last places digits of each end are its
// fraction. The state is how many digits have been read, and a comparison.
type magnitude struct {
	low, high string
	places    int
}

// comparison is how the digits so far compare with as many of each end's: -1, 0 or 1.
type comparison struct{ low, high int }

func (o comparison) pack() int          { return (o.low+1)*3 + o.high + 1 }
func unpackComparison(n int) comparison { return comparison{n/3 - 1, n%3 - 1} }

// then is the comparison after a digit at index i.
func (o comparison) then(digit byte, i int, low, high string) comparison {
	if o.low == 0 && i < len(low) {
		o.low = cmp.Compare(digit, low[i])
	}
	if o.high == 0 && i < len(high) {
		o.high = cmp.Compare(digit, high[i])
	}
	return o
}

func newMagnitude(low, high *big.Int, places int) magnitude {
	if low.Cmp(high) > 0 {
		return magnitude{}
	}
	pad := func(digits string) string { return strings.Repeat("0", max(places+1-len(digits), 0)) + digits }
	return magnitude{pad(low.String()), pad(high.String()), places}
}

func (m magnitude) term(c *cache) *term {
	if m == (magnitude{}) {
		return nil
	}
	return c.call(m, 0, comparison{}.pack())
}

// ending is the comparison if the whole part has length digits, and whether that is in range.
func (m magnitude) ending(length int, o comparison) (comparison, bool) {
	o.low = cmp.Or(cmp.Compare(length, len(m.low)-m.places), o.low)
	o.high = cmp.Or(cmp.Compare(length, len(m.high)-m.places), o.high)
	return o, o.low >= 0 && o.high <= 0
}

// tail is what may follow a whole part of that length.
func (m magnitude) tail(c *cache, length int, o comparison) *term {
	o, ok := m.ending(length, o)
	if !ok {
		return nil
	}
	f := fraction{m.low[len(m.low)-m.places:], m.high[len(m.high)-m.places:]}
	return c.alt(f.end(c, 0, o), when(m.places > 0, c.cat(c.byte('.'), c.call(f, 0, o.pack()))))
}

func (m magnitude) expand(c *cache, read, packed int) *term {
	o := unpackComparison(packed)
	more := c.byDigit(func(digit byte) *term {
		next := o.then(digit, read, m.low, m.high)
		if read == 0 && digit == '0' {
			return m.tail(c, 1, next)
		}
		for length := read + 1; length <= len(m.high)-m.places; length++ {
			if _, ok := m.ending(length, next); ok {
				return c.call(m, read+1, next.pack())
			}
		}
		return nil
	})
	return c.alt(more, m.tail(c, read, o))
}

// fraction is the digits after a magnitude's point, with the same state.
type fraction struct{ low, high string }

func (f fraction) end(c *cache, read int, o comparison) *term {
	return when(o.low > 0 || strings.Trim(f.low[read:], "0") == "", c.done)
}

func (f fraction) expand(c *cache, read, packed int) *term {
	o := unpackComparison(packed)
	more := c.byDigit(func(digit byte) *term {
		next := o.then(digit, read, f.low, f.high)
		if read == len(f.low) || next.low < 0 || next.high > 0 {
			return nil
		}
		return c.call(f, read+1, next.pack())
	})
	return c.alt(more, when(read > 0, f.end(c, read, o)))
}

// byDigit is each digit, and then what rest gives for it.
func (c *cache) byDigit(rest func(digit byte) *term) *term {
	var options []*term
	first, current := byte('0'), rest('0')
	for digit := byte('1'); digit <= '9'; digit++ {
		if next := rest(digit); next != current {
			options = append(options, c.cat(c.between(first, digit-1), current))
			first, current = digit, next
		}
	}
	return c.alt(append(options, c.cat(c.between(first, '9'), current))...)
}

// anyNumber is a number with no bounds. It may have an exponent, short of overflowing a float64.
type anyNumber struct{}

func (anyNumber) expand(c *cache, _, _ int) *term {
	digit := c.between('0', '9')
	digits := func(least, most int) *term { return c.call(repeat{digit}, least, most) }
	decimals := c.optional(c.cat(c.byte('.'), digits(1, maxDigits)))
	e, plus := c.oneOf("eE"), c.optional(c.byte('+'))
	exponent := c.cat(e, c.alt(c.cat(plus, digits(1, 2)), c.cat(c.byte('-'), digits(1, 3))))
	hundreds := c.alt(c.sequence(c.between('0', '2'), digit, digit), c.cat(c.text("30"), c.between('0', '7')))
	whole := c.alt(c.byte('0'), c.cat(c.between('1', '9'), digits(0, maxDigits-1)))
	return c.cat(c.optional(c.byte('-')), c.alt(
		c.sequence(whole, decimals, c.optional(exponent)),
		c.sequence(digit, decimals, e, plus, hundreds)))
}
