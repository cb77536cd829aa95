package optable

import (
	"runtime/debug"
	"slices"
	"testing"

	"github.com/minigpt-go/minigpt/internal/compute/backend"
	"github.com/minigpt-go/minigpt/kernels/cpu"
)

const float32Tolerance = 2e-5

func openCPU(t *testing.T, instructions string, threads int) Subject {
	t.Setenv("MINIGPT_CPU", instructions)
	b, err := cpu.New(threads)
	if err != nil && instructions != "plain" && instructions != "" {
		t.Skipf("this machine or build cannot run them: %v", err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return Subject{Backend: b}
}

func skipUnderRaceDetector(t *testing.T) {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("plain Go arithmetic takes minutes under the race detector; TestThreadCountChangesNoBit looks for races in the same cases")
	}
}

func TestPlainGoMatchesFloat64AndFiniteDifferences(t *testing.T) {
	skipUnderRaceDetector(t)
	MatchReference(t, openCPU(t, "plain", 2), float32Tolerance)
}

func TestInstructionSetsAgreeWithPlainGo(t *testing.T) {
	skipUnderRaceDetector(t)
	for _, instructions := range []string{"avx2", "avx512", "neon"} {
		t.Run(instructions, func(t *testing.T) {
			Agree(t, openCPU(t, instructions, 2), openCPU(t, "plain", 2), float32Tolerance)
		})
	}
}

func TestThreadCountChangesNoBit(t *testing.T) {
	Agree(t, openCPU(t, "", 7), openCPU(t, "", 1), 0)
}

func TestTableCoversEveryKind(t *testing.T) {
	var covered []backend.Kind
	for _, c := range Cases() {
		covered = append(covered, c.Kind)
		for _, step := range c.Kind.Definition().Gradient {
			covered = append(covered, step.Kind)
		}
	}
	for _, kind := range backend.Kinds() {
		if !slices.Contains(covered, kind) {
			t.Errorf("no case runs %v", kind)
		}
	}
}
