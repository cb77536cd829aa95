package dtype

// Named finds a type by what String gives.
func Named(name string) (Type, bool) {
	for t, f := range formats {
		if f.name == name {
			return Type(t), true
		}
	}
	return 0, false
}
