package bpe

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// The largest published vocabularies have about 260,000 tokens in 33 MB.
const (
	maxFileBytes       = 128 << 20
	maxTokens          = 1 << 21
	maxMerges          = 1 << 22
	maxAddedTokens     = 1 << 17
	maxAddedTokenBytes = 1024
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("the file is damaged, as %s: download or save it again", fmt.Sprintf(format, args...))
}

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s is not supported: use a BPE tokenizer like those of GPT-2, Llama, Qwen, Gemma and Mistral", fmt.Sprintf(format, args...))
}

// definition is the content of a tokenizer.json.
type definition struct {
	normalizer, preTokenizer, postProcessor, decoder *component

	added            []AddedToken
	spans            map[string]span // where the file has each setting's value
	vocabulary       *vocabulary
	merges           []merge
	ignoreMerges     bool
	firstMergeCounts bool // of repeated ones, as in llama.cpp

	// For SentencePiece.
	byteFallback, fuseUnknown bool
	unknown                   *string
	scores                    []float32

	joined     []byte // a buffer for the spelling that a merge makes
	lastJoined int    // merges tend to make tokens in the vocabulary's order
}

type span struct{ start, end int }

func parse(text string) (*Tokenizer, error) {
	d, err := readDefinition(text)
	if err != nil {
		return nil, err
	}
	return d.build()
}

func readDefinition(text string) (*definition, error) {
	d := definition{spans: map[string]span{}}
	s := &scanner{text: text}
	s.settings(func(key string) {
		start := s.at
		defer func() { d.spans[key] = span{start, s.at} }()
		switch key {
		case "version":
			if version := s.string(); version != "1.0" {
				s.fail(unsupported("the format version %.40q", version))
			}
		case "added_tokens":
			s.list('[', ']', func() { d.readAddedToken(s) })
		case "normalizer":
			s.decode(key, &d.normalizer)
		case "pre_tokenizer":
			s.decode(key, &d.preTokenizer)
		case "post_processor":
			s.decode(key, &d.postProcessor)
		case "decoder":
			s.decode(key, &d.decoder)
		case "model":
			d.readModel(s)
		case "truncation", "padding": // left by the last call before saving; transformers sets them anew for each
			s.decode(key, new(any))
		default:
			if !readIsOff(s, key) {
				s.fail(fmt.Errorf("the setting %.40q is not supported: set it to null", key))
			}
		}
	})
	if s.expectEnd(); s.err != nil {
		return nil, s.err
	}
	if !utf8.ValidString(text) {
		return nil, damaged("it is not UTF-8")
	}
	return &d, nil
}

// readIsOff reads a setting and reports whether it is null, false, 0 or "".
func readIsOff(s *scanner, key string) bool {
	var value any
	s.decode(key, &value)
	return value == nil || value == false || value == 0.0 || value == ""
}

func (d *definition) readAddedToken(s *scanner) {
	var token AddedToken
	s.decode("added_tokens", &token)
	if len(d.added) == maxAddedTokens {
		s.fail(damaged("it has more than %d added tokens", maxAddedTokens))
	}
	d.added = append(d.added, token)
}

func (d *definition) readModel(s *scanner) {
	var mergesFirst *scanner
	hasMerges := false
	s.settings(func(key string) {
		switch key {
		case "type":
			if kind := s.string(); kind != "BPE" {
				s.fail(unsupported("the model type %.40q", kind))
			}
		case "vocab":
			if s.peek() == '[' {
				s.fail(unsupported(`the model type "Unigram"`))
			}
			d.readVocabulary(s)
		case "merges":
			hasMerges = true
			if d.vocabulary == nil { // come back when there is one
				mergesFirst = &scanner{text: s.text, at: s.at}
				s.list('[', ']', func() { readPair(s) })
			} else {
				d.readMerges(s)
			}
		case "ignore_merges":
			s.decode(key, &d.ignoreMerges)
		case "unk_token":
			s.decode(key, &d.unknown)
		case "fuse_unk":
			s.decode(key, &d.fuseUnknown)
		case "byte_fallback":
			s.decode(key, &d.byteFallback)
		default: // dropout and the subword prefix and suffix among them
			if !readIsOff(s, key) {
				s.fail(unsupported("the model option %.40q", key))
			}
		}
	})
	if !hasMerges {
		s.fail(unsupported("a model without merges"))
	}
	if mergesFirst != nil && s.err == nil {
		d.readMerges(mergesFirst)
		s.fail(mergesFirst.err)
	}
}

func (d *definition) readVocabulary(s *scanner) {
	d.vocabulary = &vocabulary{}
	s.object(func(spelling string) {
		switch id := s.id(); {
		case spelling == "":
			s.fail(damaged("it has an empty token"))
		case d.vocabulary.size() == maxTokens:
			s.fail(damaged("it has more than %d tokens", maxTokens))
		default:
			d.vocabulary.add(spelling, id)
		}
	})
	if s.err == nil {
		s.fail(d.vocabulary.index())
	}
}

func (d *definition) readMerges(s *scanner) {
	d.merges = make([]merge, 0, d.vocabulary.size())
	s.list('[', ']', func() {
		if left, right := readPair(s); s.err == nil {
			s.fail(d.addMerge(left, right))
		}
	})
}

// readPair reads "a b" or ["a", "b"].
func readPair(s *scanner) (left, right string) {
	if !s.accept('[') {
		left, right, _ = strings.Cut(s.string(), " ")
		return left, right
	}
	left = s.string()
	s.expect(',')
	right = s.string()
	s.expect(']')
	return left, right
}

func (d *definition) addMerge(left, right string) error {
	v := d.vocabulary
	d.joined = append(append(d.joined[:0], left...), right...)
	leftID, rightID := v.id(d.joined[:len(left)]), v.id(d.joined[len(left):])
	d.lastJoined = v.entryNear(d.lastJoined, d.joined)
	if leftID == noToken || rightID == noToken || d.lastJoined < 0 {
		return damaged("the merge of %.40q and %.40q needs a token that is not in the vocabulary", left, right)
	}
	if len(d.merges) == maxMerges {
		return damaged("it has more than %d merges", maxMerges)
	}
	d.merges = append(d.merges, merge{leftID, rightID, v.entries[d.lastJoined].id})
	return nil
}
