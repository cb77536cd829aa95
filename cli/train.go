package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/minigpt-go/minigpt/internal/base/human"
	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/internal/format/peft"
	"github.com/minigpt-go/minigpt/internal/text/corpus"
	"github.com/minigpt-go/minigpt/model"
	"github.com/minigpt-go/minigpt/training"
)

func init() { commands = append(commands, newTrainCommand) }

type trainOptions struct {
	job                     *ranks.Job
	data                    dataFlags
	validation              []string
	config                  configFlags
	device                  deviceFlags
	out, init, tokenizer    string
	resume, overwrite, json bool
}

// trainReport describes the model in the run's folder.
type trainReport struct {
	Step            int     `json:"step"`
	ValLoss         float64 `json:"val_loss"`
	ValBitsPerByte  float64 `json:"val_bits_per_byte"`
	TokensPerSecond float64 `json:"tokens_per_second"`
	Steps           int     `json:"steps"`
	Folder          string  `json:"folder"`
	// InitialValLoss is a fine-tune's before its first step.
	InitialValLoss *float64 `json:"initial_val_loss,omitempty"`
}

func newTrainCommand(s *streams) *cobra.Command {
	var o trainOptions
	cmd := &cobra.Command{
		Use:   "train",
		Short: "Train a tokenizer and a model on text, or fine-tune a model",
		Example: `  minigpt train                          # learn Go from the Go installation's source
  minigpt train --data book.txt --config small --out runs/book
  minigpt train --data notes/ --set layers=6 --set dropout=0.1 --steps 5000
  minigpt train --data shards/ --config gpt2-124m --tokenizer openai-community/gpt2
  minigpt train --init HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl
  minigpt train --init HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora
  minigpt train --resume --out runs/book
  minigpt train --resume --out runs/book --steps 6000   # lengthen it, finished or not`,
		Args: noDataArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, s, stop := untilPipeCloses(cmd.Context(), s)
			defer stop()
			return asRank(s, cmd.CommandPath(), func(job *ranks.Job, s *streams) error {
				o.job = job
				return trainingError(runTrain(ctx, s, &o))
			})
		},
	}
	o.data.register(cmd)
	o.config.register(cmd)
	o.config.registerShortcut(cmd, "steps", "train for `N` steps, with the schedule rescaled to fit; with --resume, N in all (default: the config's)")
	o.config.registerShortcut(cmd, "epochs", "train for `X` passes over the data, in place of --steps")
	cmd.Flags().StringArrayVar(&o.validation, "val-data", nil, "`PATH` of data to validate on (repeatable; default: the end of --data is held out)")
	o.config.registerShortcut(cmd, "seed", "draw the weights, the batches and dropout from seed `N` (default: the config's)")
	o.device.register(cmd)
	cmd.Flags().Func("init", "fine-tune `MODEL`, a folder or a Hugging Face id, on text or conversations", setModelName(&o.init))
	cmd.Flags().BoolVar(&o.config.lora, "lora", false, "with --init, train only a small adapter, which needs far less memory")
	cmd.Flags().Func("tokenizer", "use the vocabulary of `MODEL`, a folder or a Hugging Face id (default: learn one)", setModelName(&o.tokenizer))
	cmd.Flags().StringVar(&o.out, "out", "", "the run's folder (default: a new one under ./runs)")
	cmd.Flags().BoolVar(&o.resume, "resume", false, "continue the run in --out")
	cmd.Flags().BoolVar(&o.overwrite, "overwrite", false, "replace the run in --out")
	cmd.Flags().BoolVar(&o.json, "json", false, "print progress and the result as one JSON object a line")
	return cmd
}

func setModelName(target *string) func(string) error {
	return func(name string) error {
		if *target = name; name == "" {
			return errors.New("name a model's folder or a Hugging Face id")
		}
		return nil
	}
}

func runTrain(ctx context.Context, s *streams, o *trainOptions) error {
	job := o.job
	device, err := o.device.openForRank(job)
	if err != nil {
		return err
	}
	defer device.Close()
	options, fromGoSource, err := o.plan(ctx, s)
	if err != nil {
		return err
	}
	dir := o.out
	if dir == "" && !job.Leads() {
		dir = runsFolder // which it will not touch
	} else if dir == "" {
		if dir, err = newRunFolder(runsFolder, time.Now()); err != nil {
			return err
		}
		defer os.Remove(dir) // which succeeds only if the run never started
	}
	train := training.Train
	if o.resume {
		train = training.Resume
	} else if fromGoSource {
		s.notef("No --data was given, so the model will learn from the Go installation's own source.")
	}

	reporter := &trainReporter{s: s, device: device, ranks: job.Size(), dir: dir, json: o.json, preparation: preparationMeter{s: s}}
	options.Data, options.Dir, options.Overwrite, options.Job = o.data.Data, dir, o.overwrite, job
	options.OnStart, options.OnProgress, options.OnWarning = reporter.start, reporter.progress, reporter.preparation.warn
	options.ValidationPaths = o.validation
	options.OnPrepare = reporter.preparation.show
	result, err := train(ctx, device, options)
	reporter.preparation.clear()
	started := reporter.meter != nil
	if started {
		reporter.meter.clear()
	}
	switch {
	case started && errors.Is(err, context.Canceled):
		s.notef("Saved at step %s. Continue with: %s train --resume --out %s", human.Count(result.Step), programName(), shellQuote(dir))
		return err
	case err != nil || !job.Leads():
		return err
	case !started:
		s.notef("The run in %s has already finished; to lengthen it, give a larger --steps.", human.EscapeLine(dir))
	case !o.json && reporter.chats:
		if err := s.printText(fmt.Sprintf("\nTry next: %s generate -m %s %s\n", programName(), shellQuote(dir), chatSuggestion(dir))); err != nil {
			return err
		}
	case !o.json:
		if err := printSample(ctx, s, device, dir, options.Config.Seed, fromGoSource); err != nil && ctx.Err() == nil {
			s.warnf("the model is saved, but gave no sample: %v", err)
		}
	}
	reporter.warnOfDivergence(result)
	return printTrainResult(s, result, dir, o.json)
}

func printTrainResult(s *streams, result training.Result, dir string, asJSON bool) error {
	report := trainReport{result.BestStep, result.Best.Loss, result.Best.BitsPerByte, result.TokensPerSecond, result.Step, dir, nil}
	before := ""
	if initial := result.Initial; initial.Tokens > 0 {
		report.InitialValLoss, before = &initial.Loss, fmt.Sprintf(" (from %.4f)", initial.Loss)
		if result.Best.Loss >= initial.Loss {
			s.warnf("fine-tuning did not lower the validation loss; try a lower learning_rate or more data")
		}
	}
	if asJSON {
		return s.printJSON(report)
	}
	return s.printText(fmt.Sprintf("Best model: step %s, validation loss %.4f%s, %.3f bits per byte, in %s\n",
		human.Count(result.BestStep), result.Best.Loss, before, result.Best.BitsPerByte, human.EscapeLine(dir)))
}

// plan works out the config and the first model that the flags ask for.
func (o *trainOptions) plan(ctx context.Context, s *streams) (options training.Options, fromGoSource bool, err error) {
	switch {
	case o.init != "" && o.tokenizer != "":
		return options, false, usageErrorf("a model to fine-tune has its own tokenizer; give --init or --tokenizer, not both")
	case o.resume:
		return o.planResume(ctx, s)
	case o.config.lora && o.init == "":
		return options, false, usageErrorf("--lora needs --init, the model to adapt")
	case o.tokenizer != "":
		options, err = o.planWithTokenizer(ctx, s)
		return options, len(o.data.Paths) == 0, err
	case o.init == "":
		options.Config, err = o.config.load()
		return options, len(o.data.Paths) == 0, err
	case len(o.data.Paths) == 0:
		return options, false, usageErrorf("--init needs --data, the text or conversations to fine-tune on")
	}
	options, err = o.planFineTune(ctx, s)
	return options, false, err
}

// checkBeforeDownload finds what it can without the model, which may take minutes to fetch.
func (o *trainOptions) checkBeforeDownload(name, source string, settings []string) error {
	if err := cmp.Or(o.data.check(), corpus.Check(o.validation, "")); err != nil {
		return err
	}
	if _, err := os.Stat(name); err == nil {
		return nil
	}
	out := o.out
	if !o.job.Leads() {
		out = "" // the folder is rank 0's alone
	}
	return training.CheckFineTune(out, o.overwrite, source, settings...)
}

func (o *trainOptions) planFineTune(ctx context.Context, s *streams) (options training.Options, err error) {
	if rank, set := o.config.value("lora_rank"); set && rank != "0" {
		o.config.lora = true
	}
	if err := o.checkBeforeDownload(o.init, o.config.source, o.config.settings()); err != nil {
		return options, err
	}
	if options.Init, err = (&modelFlags{name: o.init}).folder(ctx, s); err == nil {
		options.Config, err = o.config.loadFor(options.Init)
	}
	// A model this narrow was hardly trained, and the gentle default would teach it nothing.
	const widestUntaught = 512
	if err == nil && o.config.source == "" && options.Config.Width <= widestUntaught {
		chat := o.config
		chat.source = "chat"
		options.FirstChatConfig, _ = chat.loadFor(options.Init) // or the settings suit only the default
	}
	return options, err
}

func (o *trainOptions) planWithTokenizer(ctx context.Context, s *streams) (options training.Options, err error) {
	if info, statErr := os.Stat(o.config.source); statErr != nil || info.Mode().IsRegular() { // a pipe can be read only once
		_, err = o.config.load()
	}
	if err := cmp.Or(err, o.checkBeforeDownload(o.tokenizer, "", nil)); err != nil {
		return options, err
	}
	if options.Tokenizer, err = (&modelFlags{name: o.tokenizer, tokenizerOnly: true}).folder(ctx, s); err == nil {
		options.Config, err = o.config.loadWith(options.Tokenizer)
	}
	return options, err
}

func (o *trainOptions) planResume(ctx context.Context, s *streams) (options training.Options, fromGoSource bool, err error) {
	switch {
	case o.overwrite:
		return options, false, usageErrorf("--resume continues a run and --overwrite replaces it; give one of them")
	case o.out == "":
		return options, false, usageErrorf("--resume needs --out, the folder of the run to continue")
	}
	saved, err := training.Saved(o.out)
	if err != nil {
		return options, false, err
	}
	// The first command may be repeated; Resume refuses whatever would change the run.
	options.Init, options.Tokenizer = o.init, o.tokenizer
	if o.tokenizer != "" && saved.Tokenizer != "" {
		s.notef("--tokenizer is not read on resuming: this run has its own copy of %s.", human.EscapeLine(saved.Tokenizer))
	}
	adapts := saved.Config.LoRARank > 0
	if o.config.lora && !adapts {
		return options, false, usageErrorf("the run in %s did not begin with --lora; resume it without that, or start a new one", o.out)
	}
	if err := downloadBase(ctx, s, o.out, model.FetchOptions{}); err != nil {
		return options, false, err
	}
	if o.config.lora = adapts; o.init != "" && adapts {
		s.notef("--init is not read on resuming: the run's %s names its base.", peft.ConfigFile)
	} else if o.init != "" && saved.Init != "" {
		s.notef("--init is not read on resuming: this run has its own copy of %s.", human.EscapeLine(saved.Init))
	}
	switch {
	case o.config.source == "":
		options.Config, err = saved.Config.With(o.config.settings()...)
	case saved.Init != "":
		options.Config, err = o.config.loadFor(o.out)
	case saved.Tokenizer != "":
		options.Config, err = o.config.loadWith(o.out)
	default:
		options.Config, err = o.config.load()
	}
	if err == nil && o.config.sets("steps") {
		options.Steps, err = options.Config.Steps, o.checkKept(saved.Config, options.Config)
	}
	return options, len(saved.Data.Paths) == 0, err
}

// checkKept refuses to set what a new length would pass over in silence.
func (o *trainOptions) checkKept(saved, asked training.Config) error {
	if o.config.sets("warmup_steps") && asked.WarmupSteps != saved.WarmupSteps || o.config.sets("eval_every") && asked.EvalEvery != saved.EvalEvery {
		return usageErrorf("the run in %s has warmup_steps %d and eval_every %d, and keeps them at any length; leave out those keys", o.out, saved.WarmupSteps, saved.EvalEvery)
	}
	return nil
}

// newRunFolder makes a folder that is named for the time and is no other run's.
func newRunFolder(root string, now time.Time) (string, error) {
	if err := os.MkdirAll(root, 0o777); err != nil {
		return "", fmt.Errorf("%w; name the run's folder with --out", err)
	}
	base := filepath.Join(root, now.Format("20060102-150405"))
	for dir, n := base, 2; ; dir, n = fmt.Sprintf("%s-%d", base, n), n+1 {
		if err := os.Mkdir(dir, 0o777); err == nil {
			return dir, nil
		} else if !errors.Is(err, fs.ErrExist) {
			return "", fmt.Errorf("%w; name the run's folder with --out", err)
		}
	}
}
