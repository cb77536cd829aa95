package model

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/minigpt-go/minigpt/internal/format/hub"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
)

// FetchOptions say what [Fetch] downloads and whom it tells. The zero value
// silently gets all that opening the model and its tokenizer needs.
type FetchOptions struct {
	// ConfigOnly gets only config.json, which is enough for [Options.RandomWeights].
	ConfigOnly bool
	// TokenizerOnly gets only the tokenizer's files, whatever the architecture.
	TokenizerOnly bool
	// BeforeWeights, if set, sees the folder with all the other files when the
	// weights are about to be downloaded. Its error prevents that.
	BeforeWeights func(dir string) error
	// Progress, if set, hears how many bytes of a file have arrived, one call at a time.
	Progress func(file string, done, total int64)
	// Stale, if set, hears why the cached copy is used unchecked, as when the network is down.
	Stale func(cause error)

	forAdapter bool
}

// Fetch returns the folder of the model "owner/name" or "owner/name@revision" in
// the Hugging Face cache, after downloading what the cache lacks. It follows that
// client's variables, such as HF_HOME, HF_TOKEN and HF_HUB_OFFLINE. The folder is
// shared with other programs, so do not write to it.
//
// For "owner/name:Q4_K_M" it returns the path of the GGUF file with that word in its name,
// which holds the config and the tokenizer too, and so is downloaded whatever the options.
//
// Of an adapter it gets the base too.
//
// The error matches [io/fs.ErrNotExist] when the model, the revision or a needed
// file is not to be found, and [io/fs.ErrPermission] when access is refused.
func Fetch(ctx context.Context, id string, options FetchOptions) (string, error) {
	if options.ConfigOnly && options.TokenizerOnly {
		return "", errors.New("ConfigOnly and TokenizerOnly exclude each other; set one at most")
	}
	parsed, err := hub.ParseID(id)
	if err != nil {
		return "", err
	}
	client, err := hub.FromEnvironment()
	if err != nil {
		return "", err
	}
	client.Progress, client.Stale = options.Progress, options.Stale
	if parsed.Tag != "" {
		return fetchGGUF(ctx, client, parsed)
	}
	dir, err := client.Fetch(ctx, parsed, func(s *hub.Snapshot) error {
		if options.TokenizerOnly {
			return fetchTokenizerAlone(ctx, s)
		}
		if adapter, err := holdsAdapter(ctx, s); err != nil {
			return err
		} else if adapter {
			return fetchAdapter(ctx, s, options)
		}
		if err := fetchConfig(ctx, s, parsed); err != nil || options.ConfigOnly {
			return err
		}
		// The weights come last, so that a cache that has them has the rest.
		if err := fetchTokenizer(ctx, s, generationFile); err != nil {
			return err
		}
		if options.BeforeWeights != nil && s.Online() && !s.Has(weightsFile) && !s.Has(indexFile) {
			if err := options.BeforeWeights(s.Dir()); err != nil {
				return err
			}
		}
		return fetchWeights(ctx, s)
	})
	if err != nil {
		return "", err
	}
	return dir, FetchBase(ctx, dir, options)
}

// FetchBase is [Fetch] for the model that the adapter in dir names. It does nothing if that
// is a path, or if dir is no adapter's folder.
func FetchBase(ctx context.Context, dir string, options FetchOptions) error {
	if !peft.Is(dir) || options.TokenizerOnly && len(tokenizerfiles.Present(dir)) > 0 {
		return nil
	}
	if _, _, err := readAdapterConfig(dir); err != nil && !options.TokenizerOnly {
		return err
	}
	base, err := peft.BaseOf(dir)
	id, remote := base.ID()
	if err != nil || !remote || options.forAdapter { // Open refuses an adapter of an adapter
		return err
	}
	if options.forAdapter = true; len(tokenizerfiles.Present(dir)) > 0 {
		options.BeforeWeights = nil
	}
	if _, err = Fetch(ctx, id.String(), options); err != nil && ctx.Err() == nil {
		return base.Missing(err)
	}
	return err
}

// holdsAdapter asks about one only where there is no model's config.
func holdsAdapter(ctx context.Context, s *hub.Snapshot) (bool, error) {
	if err := s.Get(ctx, configFile); err != nil || s.Has(configFile) {
		return false, err
	}
	err := s.Get(ctx, peft.ConfigFile)
	return s.Has(peft.ConfigFile), err
}

func fetchAdapter(ctx context.Context, s *hub.Snapshot, options FetchOptions) error {
	if _, _, err := readAdapterConfig(s.Dir()); err != nil || options.ConfigOnly {
		return err
	}
	if err := fetchTokenizer(ctx, s, generationFile); err != nil {
		return err
	}
	if err := s.Get(ctx, peft.WeightsFile); err != nil || s.Has(peft.WeightsFile) {
		return err
	}
	return s.Missing(peft.WeightsFile, "name an adapter whose weights are in the safetensors format")
}

// fetchConfig also refuses a model that Open would refuse for its config.
func fetchConfig(ctx context.Context, s *hub.Snapshot, id hub.ID) error {
	if err := s.Get(ctx, configFile); err != nil {
		return err
	}
	if !s.Has(configFile) {
		return s.Missing(configFile, "name a model in the transformers format, or a GGUF file as in "+id.String()+":Q4_K_M")
	}
	if err := new(Model).readConfig(s.Dir()); err != nil {
		if cause := errors.Unwrap(err); cause != nil {
			err = cause // the id says more than a path in the cache
		}
		return fmt.Errorf("the %s of %s: %w", configFile, id, err)
	}
	return nil
}

// fetchTokenizer gets what there is of a tokenizer, and other files in the same round of requests.
func fetchTokenizer(ctx context.Context, s *hub.Snapshot, others ...string) error {
	err := s.Get(ctx, append(others, tokenizerfiles.Main, tokenizerfiles.Config, tokenizerfiles.SpecialTokens, tokenizerfiles.Template, tokenizerfiles.ToolTemplateFile)...)
	if err != nil || s.Has(tokenizerfiles.Main) {
		return err
	}
	return s.Get(ctx, tokenizerfiles.Vocabulary, tokenizerfiles.Merges, tokenizerfiles.AddedTokens)
}

func fetchTokenizerAlone(ctx context.Context, s *hub.Snapshot) error {
	if err := fetchTokenizer(ctx, s); err != nil {
		return err
	}
	if s.Has(tokenizerfiles.Main) || (s.Has(tokenizerfiles.Vocabulary) && s.Has(tokenizerfiles.Merges)) {
		return nil
	}
	if adapter, err := holdsAdapter(ctx, s); adapter || err != nil { // whose base has the tokenizer
		return err
	}
	return s.Missing(tokenizerfiles.Main, "name a model that has one")
}

func fetchWeights(ctx context.Context, s *hub.Snapshot) error {
	if err := s.Get(ctx, weightsFile); err != nil || s.Has(weightsFile) {
		return err
	}
	if err := s.Get(ctx, indexFile); err != nil {
		return err
	}
	if !s.Has(indexFile) {
		advice := "name a model whose weights are in the safetensors format"
		if pickle := "pytorch_model.bin"; s.Offers(ctx, pickle) || s.Offers(ctx, pickle+".index.json") {
			advice = "its weights are " + otherFormatAdvice([]string{pickle}, "")
		}
		return s.Missing(weightsFile, advice)
	}
	index, err := readIndex(s.Dir())
	if err != nil {
		return err
	}
	shards := slices.Sorted(maps.Keys(index))
	if err := s.Get(ctx, shards...); err != nil {
		return err
	}
	for _, shard := range shards {
		if !s.Has(shard) {
			return s.Missing(shard, "its index lists that shard, so try another revision")
		}
	}
	return nil
}
