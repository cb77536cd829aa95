package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
	"github.com/minigpt-go/minigpt/internal/format/tokenizerfiles"
	"github.com/minigpt-go/minigpt/internal/text/bpe"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/internal/text/records"
	"github.com/minigpt-go/minigpt/tokenizer"
)

func init() { commands = append(commands, newTokenizerCommand) }

func newTokenizerCommand(s *streams) *cobra.Command {
	cmd := newGroup(&cobra.Command{Use: "tokenizer", Short: "Train a tokenizer, or turn text into ids and back"})
	cmd.AddCommand(
		newTokenizerTrainCommand(s),
		newTokenizerFilter(s, encodeInput, &cobra.Command{
			Use:     "encode",
			Short:   "Print the token ids of standard input, with no BOS added",
			Example: "  printf 'Hello world' | minigpt tokenizer encode -m runs/book",
		}),
		newTokenizerFilter(s, decodeInput, &cobra.Command{
			Use:     "decode",
			Short:   "Print the text of the space-separated ids on standard input",
			Example: "  echo 72 105 | minigpt tokenizer decode -m runs/book",
		}),
	)
	return cmd
}

// tokenizerFilter is a command that reads standard input through a tokenizer.
type tokenizerFilter struct {
	*streams
	tokenizer *tokenizer.Tokenizer
	json      bool
}

func newTokenizerFilter(s *streams, apply func(tokenizerFilter, string) error, cmd *cobra.Command) *cobra.Command {
	var model modelFlags
	filter := tokenizerFilter{streams: s}
	model.register(cmd)
	cmd.Flags().BoolVar(&filter.json, "json", false, "print one JSON object")
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if filter.tokenizer, err = model.openTokenizer(cmd.Context(), s); err != nil {
			return err
		}
		input, err := s.readInput(cmd.Context())
		if err != nil {
			return err
		}
		return apply(filter, input)
	}
	return cmd
}

func (f *modelFlags) openTokenizer(ctx context.Context, s *streams) (*tokenizer.Tokenizer, error) {
	dir, err := f.folder(ctx, s)
	if err != nil {
		return nil, err
	}
	return tokenizer.Open(dir)
}

func encodeInput(f tokenizerFilter, text string) error {
	ids, err := f.tokenizer.Encode(text)
	if err != nil {
		return err
	}
	if f.json {
		return f.printJSON(map[string][]int32{"token_ids": append([]int32{}, ids...)})
	}
	var line []byte
	for i, id := range ids {
		if i > 0 {
			line = append(line, ' ')
		}
		line = strconv.AppendInt(line, int64(id), 10)
	}
	_, err = f.out.Write(append(line, '\n'))
	return err
}

func decodeInput(f tokenizerFilter, input string) error {
	words, err := textfile.Decode([]byte(input), textfile.Unchecked)
	if err != nil {
		return fmt.Errorf("standard input: %w", err)
	}
	var ids []int32
	for word := range strings.FieldsSeq(string(words)) {
		id, err := strconv.ParseInt(word, 10, 32)
		if err != nil {
			return fmt.Errorf("%.40q is not a token id; give whole numbers with spaces between them", word)
		}
		ids = append(ids, int32(id))
	}
	text, err := f.tokenizer.Decode(ids)
	if err != nil {
		return err
	}
	if f.json {
		return f.printJSON(map[string]string{"text": text})
	}
	return f.printText(text)
}

type tokenizerTrainOptions struct {
	data      dataFlags
	size      int
	out       string
	overwrite bool
}

func newTokenizerTrainCommand(s *streams) *cobra.Command {
	var o tokenizerTrainOptions
	cmd := &cobra.Command{
		Use:     "train",
		Short:   "Learn a byte-level BPE vocabulary from files or standard input",
		Example: "  minigpt tokenizer train --data book.txt --vocab-size 4096 --out book-tokenizer",
		Args:    noDataArguments,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runTokenizerTrain(cmd.Context(), s, &o) },
	}
	o.data.register(cmd)
	cmd.Flags().IntVar(&o.size, "vocab-size", 1024, "tokens in all, counting the 256 bytes and the end of text")
	cmd.Flags().StringVar(&o.out, "out", "", "folder to write tokenizer.json in")
	cmd.Flags().StringVarP(&o.out, "model", "m", "", "the same as --out")
	cmd.Flags().BoolVar(&o.overwrite, "overwrite", false, "replace a tokenizer that is already there")
	return cmd
}

func runTokenizerTrain(ctx context.Context, s *streams, o *tokenizerTrainOptions) error {
	if o.out == "" {
		return usageErrorf("name a folder for the tokenizer with --out")
	}
	// Training on nothing finds a bad size before the text is read.
	options := tokenizer.TrainOptions{VocabularySize: o.size}
	if _, err := tokenizer.Train(ctx, nil, options); err != nil {
		return usageError{err}
	}
	if err := checkTokenizerFolder(o.out, o.overwrite); err != nil {
		return err
	}
	documents, err := readDocuments(ctx, s, &o.data)
	if err != nil {
		return err
	}
	learned, err := tokenizer.Train(ctx, documents, options)
	if err != nil {
		return err
	}
	if learned.Size() < o.size {
		s.warnf("the text has pairs for only %d of the %d tokens", learned.Size(), o.size)
	}
	if err := learned.Save(o.out); err != nil {
		return err
	}
	if err := tokenizerfiles.RemoveStale(o.out); err != nil {
		return err
	}
	return s.printText(fmt.Sprintf("Saved a tokenizer of %s tokens in %s.\n", human.Count(learned.Size()), o.out))
}

// checkTokenizerFolder refuses a folder in which a new tokenizer would destroy something.
func checkTokenizerFolder(dir string, overwrite bool) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return fmt.Errorf("%s is a file; give --out a folder", dir)
	}
	present := tokenizerfiles.Present(dir)
	if len(present) == 0 {
		return nil
	}
	if weights, _ := fs.Glob(os.DirFS(dir), "*.safetensors"); len(weights) > 0 {
		return fmt.Errorf("%s holds a model, which is of no use without its own tokenizer; choose another folder", dir)
	}
	if !overwrite {
		return fmt.Errorf("%s already holds a tokenizer's %s; choose another folder or pass --overwrite", dir, present[0])
	}
	return nil
}

func sampleData(ctx context.Context, s *streams, data *dataFlags) ([]string, error) {
	if err := data.check(); err != nil {
		return nil, err
	}
	text, err := corpus.Open(ctx, data.Paths, corpus.Options{
		Encoding: data.Encoding, Raw: data.Raw, Shapes: records.Shapes{TextField: data.TextField, PreferConversations: data.Conversations},
	})
	if err != nil {
		return nil, err
	}
	defer text.Close()
	const sampleBytes = 8 * corpus.SampleBytes // no model needs the memory
	sample, meter := corpus.NewSample(sampleBytes), preparationMeter{s: s}
	read, err := text.Scan(ctx, corpus.Visitor{
		Piece: sample.Add, Conversation: sample.AddConversation,
		Progress: func(done int64) { meter.show("reading", done, max(text.StoredBytes, 1)) },
	})
	if meter.clear(); err != nil {
		return nil, err
	}
	for _, warning := range read.Warnings {
		meter.warn(warning)
	}
	if read.Bytes > sampleBytes {
		s.notef("Learning from a sample of the %s of text.", human.Bytes(read.Bytes))
	}
	if data.SpecialTokens == "parse" {
		return bpe.SplitAtEndOfText(sample.Documents(read.Bytes)), nil
	}
	return sample.Documents(read.Bytes), nil
}

// readDocuments samples --data or, without it, reads standard input.
func readDocuments(ctx context.Context, s *streams, data *dataFlags) ([]string, error) {
	if len(data.Paths) > 0 {
		return sampleData(ctx, s, data)
	}
	text, err := s.readInput(ctx)
	if err == nil && text == "" {
		err = errors.New("standard input is empty; pipe text in, or name it with --data")
	}
	return []string{text}, err
}
