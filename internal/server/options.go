package server

import (
	"encoding/json"
	"math"
	"strconv"
)

// newJob reads the fields that completions and chat share.
func (s *server) newJob(f *fields) *job {
	j := &job{options: s.defaults}
	o := &j.options
	f.text("model")
	j.stream = f.flag("stream")
	j.streamUsage = f.object("stream_options", f.values["stream_options"]).flag("include_usage")
	o.IgnoreEOS = f.flag("ignore_eos")
	for _, name := range []string{"max_tokens", "max_completion_tokens"} { // the newer name wins
		j.hasMaxTokens = f.integer(name, &o.MaxTokens, 0, math.MaxInt32) || j.hasMaxTokens
	}
	f.integer("n", &o.Samples, 1, maxChoices)
	f.integer("top_k", &o.TopK, -1, math.MaxInt32) // other servers turn it off with -1
	f.number("temperature", &o.Temperature, 0, 100)
	f.number("top_p", &o.TopP, 0, 1)
	f.number("min_p", &o.MinP, 0, 1)
	f.number("presence_penalty", &o.PresencePenalty, -2, 2)
	f.number("frequency_penalty", &o.FrequencyPenalty, -2, 2)
	f.number("repetition_penalty", &o.RepetitionPenalty, 1e-6, 1e6)
	o.Seeds, o.Stop, o.LogitBias = readSeed(f), readStops(f), s.readBiases(f)
	return j
}

// readSeed takes OpenAI's signed seeds and the command line's unsigned ones.
func readSeed(f *fields) []uint64 {
	if seed, err := strconv.ParseUint(string(f.values["seed"]), 10, 64); err == nil {
		return []uint64{seed}
	}
	var seed int64
	if f.get("seed", "an integer of 64 bits", &seed) {
		return []uint64{uint64(seed)}
	}
	return nil
}

func readStops(f *fields) []string {
	const kind = "a string or a list of strings"
	items := []json.RawMessage{f.values["stop"]}
	if !isString(items[0]) {
		items = f.list("stop", kind, maxStops)
	}
	stops := make([]string, len(items))
	for i, item := range items {
		if !isString(item) || json.Unmarshal(item, &stops[i]) != nil {
			f.fail("stop", "must be %s", kind)
		} else if stops[i] == "" || len(stops[i]) > maxStopBytes {
			f.fail("stop", "must have from 1 to %d bytes in each string, not %d", maxStopBytes, len(stops[i]))
		}
	}
	return stops
}

func (s *server) readBiases(f *fields) map[int32]float64 {
	given := f.object("logit_bias", f.values["logit_bias"])
	if len(given.values) > maxBiases {
		f.fail("logit_bias", "has over %d tokens; send fewer", maxBiases)
	}
	if len(given.values) == 0 || *f.err != nil {
		return nil
	}
	biases := make(map[int32]float64, len(given.values))
	for key := range given.values {
		id, err := strconv.Atoi(key)
		if err != nil || id < 0 || id >= s.vocabulary || strconv.Itoa(id) != key {
			f.fail("logit_bias", "has the key %.40q; use token ids from 0 to %d", key, s.vocabulary-1)
			return nil
		}
		var bias float64
		given.number(key, &bias, -100, 100)
		biases[int32(id)] = bias
	}
	return biases
}
