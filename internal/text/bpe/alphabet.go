package bpe

import "unicode/utf8"

// Files spell each byte of a token as one visible character: printable Latin-1
// as itself, and the other 68 bytes, in order, from U+0100 on.
var runeOfByte, byteOfRune = byteAlphabet()

func byteAlphabet() (runes [256]rune, bytes [256 + 68]int16) {
	for r := range bytes {
		bytes[r] = -1
	}
	spare := rune(256)
	for b := range rune(256) {
		r := b
		if b <= ' ' || (b >= 0x7f && b <= 0xa0) || b == 0xad {
			r = spare
			spare++
		}
		runes[b], bytes[r] = r, int16(b)
	}
	return runes, bytes
}

// AppendSpelling appends a token as files spell it.
func AppendSpelling(dst []byte, token string) []byte {
	for i := range len(token) {
		dst = utf8.AppendRune(dst, runeOfByte[token[i]])
	}
	return dst
}

// appendUnspelled undoes AppendSpelling. A token with a character outside the
// alphabet stands for its own text.
func appendUnspelled(dst, spelling []byte) []byte {
	start := len(dst)
	for rest := spelling; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		if int(r) >= len(byteOfRune) || byteOfRune[r] < 0 {
			return append(dst[:start], spelling...)
		}
		dst, rest = append(dst, byte(byteOfRune[r])), rest[size:]
	}
	return dst
}
