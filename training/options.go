package training

import (
	"cmp"
	"time"

	"github.com/minigpt-go/minigpt/internal/compute/ranks"
	"github.com/minigpt-go/minigpt/kernels"
)

// Options describe a run.
type Options struct {
	// Config comes from [LoadConfig]. For [Resume] it is zero, or equals the run's.
	Config Config
	// Steps, unless 0, is a new length for the run that [Resume] continues, finished or not. It must be
	// more than the step reached. The length, warm-up and eval_every of Config then do not count.
	Steps int
	// FirstChatConfig, unless zero, replaces Config if Init has no chat template and the data is conversations.
	FirstChatConfig Config
	// Init is the folder of a model to fine-tune, with a Config from
	// [LoadFineTuneConfig] or [LoadLoRAConfig]; empty means a new model. [Resume] never reads it,
	// though it opens the base that a run's adapter names.
	Init string
	// Tokenizer is the folder of a vocabulary for a new model to use, with a Config from
	// [LoadConfigForTokenizer]; empty means to learn one. [Resume] never reads it.
	Tokenizer string
	// Data is the text. [Resume] needs it only where the files have moved.
	Data Data
	// ValidationPaths, if any, are read as Data is and scored whole, and none of Data is held out.
	ValidationPaths []string
	// Dir is the run's folder, which is made if need be.
	Dir string
	// Overwrite lets [Train] replace a run in Dir. Other files there are left alone.
	Overwrite bool
	// Job shares the run among the processes of a launcher; nil means this process alone.
	// Only the minigpt command can make one.
	Job *ranks.Job

	// OnPrepare, if set, is told how many of the files' bytes a stage of preparing the
	// text has been through. With a total of 0, stage is a sentence to show once, such
	// as what the data was understood to be. The words may change.
	OnPrepare func(stage string, done, total int64)
	// OnStart, if set, is called before the first step, and OnProgress after each.
	OnStart    func(Start)
	OnProgress func(Progress)
	// OnWarning, if set, is told of data that is left out, cut or perhaps misread.
	OnWarning func(message string)

	saves      *savePolicy // nil means the default
	addsChatML bool
	saved      state // of a resumed run
}

func (o Options) job() *ranks.Job { return cmp.Or(o.Job, &ranks.Job{}) }

func (o Options) check(device *kernels.Device) error {
	if !isOpen(device) {
		return errNoDevice
	}
	if o.Dir == "" {
		return badOption("a run needs a folder; name one in Options.Dir")
	}
	if o.Init != "" && o.Tokenizer != "" {
		return badOption("a model to fine-tune has its own tokenizer; give --init or --tokenizer, not both")
	}
	return o.Data.check()
}

// Start describes a run that is about to take its first step, or its next.
type Start struct {
	Config Config
	// Init is the folder that a fine-tune's model came from.
	Init string
	// Step is the number of steps already taken.
	Step int
	// TrainedParameters are an adapter's, or else all the Parameters.
	Parameters, TrainedParameters int64
	// VocabularySize is less than the config's if the text had too few pairs to merge.
	VocabularySize int
	// Files were read; SkippedFiles are the binary ones met in folders.
	Files, SkippedFiles int
	Bytes               int64
	// Of conversations, the tokens counted are the assistant's.
	TrainingTokens, HeldOutTokens               int
	TrainingConversations, HeldOutConversations int
	// SequenceLength is the config's context, or the longest conversation if that is less.
	SequenceLength int
}

// Progress describes the step just taken. A fine-tune begins with a step 0, which
// has only a Validation.
type Progress struct {
	Step int
	// Loss is that of the step's batch, and GradNorm is before clipping.
	Loss, GradNorm, LearningRate float64
	// TokensPerSecond leaves out the time spent on validating and saving.
	TokensPerSecond float64
	TimeLeft        time.Duration
	// Validation is the score on the held-out text, at the steps that have one.
	Validation *Score
}

// Result describes a run that has finished or stopped.
type Result struct {
	// Step is the number of steps taken, those before a resume included.
	Step int
	// The folder's model is that of BestStep, which scored Best on the held-out
	// text. Both are zero before the first validation.
	BestStep int
	Best     Score
	// Initial is what a fine-tune's model scored before the first step.
	Initial Score
	// TokensPerSecond is 0 if this call took no step.
	TokensPerSecond float64
}

func (s *state) result() Result {
	return Result{Step: s.Step, BestStep: s.BestStep, Best: s.Best, Initial: s.Initial}
}
