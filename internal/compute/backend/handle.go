package backend

// Holder lets a public type carry a Backend without exporting it.
type Holder interface{ heldBackend() Backend }

type holder struct{ backend Backend }

func (h holder) heldBackend() Backend { return h.backend }

// Hold wraps b for embedding in a public type.
func Hold(b Backend) Holder { return holder{b} }

// Of returns the Backend inside h, such as a *kernels.Device.
func Of(h Holder) Backend { return h.heldBackend() }
