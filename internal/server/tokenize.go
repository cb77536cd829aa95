package server

// idBytes is what an id takes in memory and in a response together.
const idBytes = 16

// tokenize has the fields of vLLM (prompt, messages) and of llama.cpp (content), each with its own default for BOS.
func (s *server) tokenize(x *exchange) error {
	var ids []int32
	err := s.admission.admit(x, func(f *fields) (int64, error) {
		switch {
		case f.has("messages"):
			ids = s.readConversation(f, readOffer(f)).IDs
		case f.has("content"):
			ids = s.encode(f, "content", f.flag("add_special"))
		case f.require("prompt"):
			ids = s.encode(f, "prompt", !f.has("add_special_tokens") || f.flag("add_special_tokens"))
		}
		return int64(len(ids)) * idBytes, *f.err
	})
	if err != nil {
		return err
	}
	if ids == nil {
		ids = []int32{}
	}
	return x.send(object{"tokens": ids, "count": len(ids), "max_model_len": s.Engine.ContextLength()})
}

func (s *server) encode(f *fields, name string, asPrompt bool) []int32 {
	encode := s.Tokenizer.Encode
	if asPrompt {
		encode = s.Tokenizer.EncodePrompt
	}
	ids, err := encode(f.text(name))
	if err != nil {
		f.fail(name, "cannot be tokenized: %v", err)
	}
	return ids
}

func (s *server) detokenize(x *exchange) error {
	var text string
	err := s.admission.admit(x, func(f *fields) (int64, error) {
		f.require("tokens")
		ids := readIDs(f.values["tokens"])
		var err error
		if ids == nil {
			f.fail("tokens", "must be a list of token ids")
		} else if s.spelledBytes(ids) > maxBodyBytes {
			f.fail("tokens", "spell over %d MiB; send fewer", maxBodyBytes>>20)
		} else if text, err = s.Tokenizer.Decode(ids); err != nil {
			f.fail("tokens", "cannot be decoded: %v", err)
		}
		// The text comes twice, and JSON may spell a byte with six.
		return 13 * int64(len(text)), *f.err
	})
	if err != nil {
		return err
	}
	return x.send(object{"prompt": text, "content": text})
}
