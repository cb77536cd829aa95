package backend

// Program is a fixed list of steps over fixed memory. What changes from run to
// run, the number of rows included, comes in a Call.
type Program struct {
	Steps []Step
	// Pages is where CachedAttention keeps keys and values, and WindowPages where it does
	// if it has a window. A store that no step uses may be nil.
	Pages, WindowPages PageStore
}

// Step is one op with its operands. [Kind] says what each op takes.
//
// Activations are sized for the most rows that a call may bring; a step reads
// and writes only the rows in use. No output overlaps an input, except that
// Out[0] of a kind that is InPlace may be In[0] itself.
type Step struct {
	Op
	In []Tensor
	// Weights and Biases are parameters. Biases is empty or has an entry for
	// each weight.
	Weights, Biases []Tensor
	// Residual, when present, is added to Out[0]. Only the kinds for which
	// TakesResidual is true have one.
	Residual Tensor
	Out      []Tensor
	// WeightGrads and BiasGrads are float32, laid out as their parameters are,
	// and are added to, never overwritten. Two steps may share one.
	WeightGrads, BiasGrads []Tensor
	// OnLogitRows makes the step work on len(Call.LogitRows) rows, and do nothing
	// when there are none. Other steps work on len(Call.Tokens) rows.
	OnLogitRows bool
	Fusion      Fusion
}

// Fusion says whether a backend may run a step and the next as one. If so, the next step's In[0] is
// this one's Out[0], and nothing that a run of such steps writes overlaps what it reads from earlier ones.
type Fusion uint8

// The kinds of Fusion.
const (
	Unfused Fusion = iota
	// FusedAndKept means that a later step reads Out[0] too.
	FusedAndKept
	// Fused means that none does, so it need not be stored.
	Fused
)

// Call is the input of one run. The caller has checked every index in it.
type Call struct {
	// Tokens and Positions have an entry for each row.
	Tokens, Positions []int32
	// Packing is empty unless Attention's sequences are shorter than its SequenceLength.
	Packing

	// Targets is the token that each row should predict; a negative one leaves the
	// row out of the loss. LossScale multiplies the loss, and so the gradients.
	Targets   []int32
	LossScale float32
	// DropoutSeed differs for each optimiser step. FirstRow is the place of row 0
	// among the token rows of the whole global batch.
	DropoutSeed uint64
	FirstRow    int
	Update      Update
	// Cancel, once closed, lets a backend leave the run unfinished and return context.Canceled.
	Cancel <-chan struct{}

	// Segments divide the rows, in order, among cached sequences.
	Segments []Segment
	// LogitRows are the rows to compute logits for, ascending.
	LogitRows []int32
	// Choices is empty, or asks a Chooser to draw a token for each of the LogitRows.
	// Masked ids are never drawn.
	Choices []Choice
	Masked  []int32
}

// Choice is how to draw from one row of logits, as the package internal/compute/sampling does.
type Choice struct {
	TopK                             int32
	TopP, MinP, Temperature, Penalty float32
	Seed                             uint64
	// Position is the length of the sequence so far, and Penalised its distinct ids.
	Position  int
	Penalised []int32
	// Allowed, unless nil, has a bit for each id that may be drawn, from the lowest bit of word 0.
	Allowed     []uint32
	WantLogProb bool
}

// Chosen answers a Choice. Token is negative if the logits were not finite.
type Chosen struct {
	Token   int32
	LogProb float32
}

// Chooser is an Executable that can end a run by drawing from the logits of its last
// step, which then need not leave the device.
type Chooser interface {
	// Chosen waits for the last run. The answers are valid until the next.
	Chosen() ([]Chosen, error)
}

// Segment is a run of rows that extends one cached sequence.
type Segment struct {
	// Past positions are in the cache already, and Rows more are added.
	Past, Rows int
	// Pages and WindowPages each cover Past+Rows positions, if the program has that store.
	// No two segments write to one page. One before the first row's window may be NoPage.
	Pages, WindowPages []int32
}

// NoPage stands for a page that has been given up.
const NoPage = -1

// Update holds the settings of one step of the optimisers, as PyTorch defines them.
type Update struct {
	Step                                             int // from 1
	LearningRate, Beta1, Beta2, Epsilon, WeightDecay float32
	// ClipNorm > 0 scales the gradients by min(1, ClipNorm/(norm+1e-6)).
	ClipNorm float32
}
