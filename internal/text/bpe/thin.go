package bpe

// Thin picks evenly from excerpts until their distinct pre-tokens have more than limit
// bytes. Training takes about 50 bytes of memory for each of those, and in a script
// without spaces nearly every pre-token is distinct.
func Thin(excerpts []string, limit int) (picked []string) {
	const rounds = 64
	loadClasses()
	seen := map[string]struct{}{}
	for round := range rounds {
		for i := round; i < len(excerpts); i += rounds {
			for text := excerpts[i]; text != ""; {
				n, before := nextGPT2(text), len(seen)
				if seen[text[:n]] = struct{}{}; len(seen) > before {
					limit -= n
				}
				text = text[n:]
			}
			if picked = append(picked, excerpts[i]); limit < 0 {
				return picked
			}
		}
	}
	return picked
}
