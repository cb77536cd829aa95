//go:build mpi

package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// Eight rows divide unevenly between three ranks, and the gradients fill several buckets.
	smallRun = "minigpt train --json --threads 1 --data a.txt --set vocabulary_size=300 --set width=64 --set layers=2" +
		" --set heads=2 --set kv_heads=2 --set context_length=16 --set batch_size=8 --set accumulation=2 --set dropout=0.1" +
		" --set learning_rate=0.0003 --set eval_every=20"
	// The short run has the default's Muon, and the long one AdamW.
	shortRun, longRun = smallRun + " --steps 40", smallRun + " --config tiny --steps 800"
)

type launched struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

// inFolderWithTexts makes a.txt and b.txt, which differ in one byte.
func inFolderWithTexts(t *testing.T) {
	t.Chdir(t.TempDir())
	random, words := rand.New(rand.NewPCG(1, 2)), strings.Fields("the cat sat on a mat while rain fell over hills")
	var text []byte
	for range 4000 {
		text = append(text, words[random.IntN(len(words))]+" "...)
	}
	mustDo(t, os.WriteFile("a.txt", text, 0o666))
	text[100]++
	mustDo(t, os.WriteFile("b.txt", text, 0o666))
}

func mustDo(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// launch runs a shell command on each rank, or with 0 ranks, without mpirun.
func launch(t *testing.T, ranks int, command string) *launched {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	line := []string{"sh", "-c", "R=$OMPI_COMM_WORLD_RANK; echo $$ >pid$R; exec " + command}
	if ranks > 0 {
		line = append([]string{"mpirun", "--oversubscribe", "--allow-run-as-root", "-n", strconv.Itoa(ranks)}, line...)
	}
	l := &launched{Cmd: exec.CommandContext(ctx, line[0], line[1:]...)}
	l.Stdout, l.Stderr = &l.stdout, &l.stderr
	l.Cancel = func() error { return l.Process.Signal(syscall.SIGTERM) } // so that mpirun ends its ranks
	mustDo(t, l.Start())
	return l
}

func (l *launched) succeeds(t *testing.T) *launched {
	t.Helper()
	if err := l.Wait(); err != nil {
		t.Fatalf("%v: %v\n%s", l.Args, err, &l.stderr)
	}
	return l
}

func curveOf(t *testing.T, dir string) (curve []map[string]float64) {
	text, err := os.ReadFile(filepath.Join(dir, "metrics.jsonl"))
	mustDo(t, err)
	for line := range bytes.Lines(text) {
		var point map[string]float64
		mustDo(t, json.Unmarshal(line, &point))
		curve = append(curve, point)
	}
	return curve
}

func followsCurve(t *testing.T, dir, reference string) {
	t.Helper()
	got, want := curveOf(t, dir), curveOf(t, reference)
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s has %d lines of metrics, want %d", dir, len(got), len(want))
	}
	for i := range want {
		for key, value := range want[i] {
			if !(math.Abs(got[i][key]-value) <= 1e-4*value) {
				t.Fatalf("%s: line %d has %s %v, want %v", dir, i+1, key, got[i][key], value)
			}
		}
	}
}

func TestMPIRanksFollowOneProcess(t *testing.T) {
	inFolderWithTexts(t)
	alone := launch(t, 0, shortRun+" --out 0").succeeds(t)
	for _, ranks := range []int{1, 2, 3} {
		job := launch(t, ranks, fmt.Sprint(shortRun, " --out ", ranks)).succeeds(t)
		followsCurve(t, strconv.Itoa(ranks), "0")
		if strings.Count(job.stdout.String(), "\n") != strings.Count(alone.stdout.String(), "\n") || strings.Count(job.stderr.String(), "Model:") != 1 {
			t.Errorf("only one of %d ranks may print:\n%s%s", ranks, &job.stdout, &job.stderr)
		}
	}
	launch(t, 2, shortRun).succeeds(t)
	if runs, _ := os.ReadDir("runs"); len(runs) != 1 {
		t.Errorf("two ranks made the folders %v", runs)
	}

	tune := "minigpt train --json --threads 1 --init 0 --data b.txt --steps 10 --set batch_size=4 --set accumulation=1 --out "
	launch(t, 0, tune+"tuned0").succeeds(t)
	launch(t, 2, tune+"tuned2").succeeds(t)
	followsCurve(t, "tuned2", "tuned0")
}

func TestMPIRanksPackTheirOwnConversations(t *testing.T) {
	t.Chdir(t.TempDir())
	var chats []byte
	for i := range 40 {
		chats = fmt.Appendf(chats, `{"instruction": "count to %d", "output": "%s"}`+"\n", i, strings.Repeat("and one ", 1+i*i%17))
	}
	mustDo(t, os.WriteFile("a.jsonl", chats, 0o666))
	run := strings.NewReplacer("a.txt", "a.jsonl", "context_length=16", "context_length=96").Replace(smallRun) + " --steps 10 --out "
	launch(t, 0, run+"0").succeeds(t)
	launch(t, 3, run+"3").succeeds(t)
	followsCurve(t, "3", "0")
}

func TestMPIRankZeroPreparesALargeText(t *testing.T) {
	inFolderWithTexts(t)
	t.Setenv("MINIGPT_CACHE", t.TempDir())
	// It is held out in long tokens, so that validating is quick.
	mustDo(t, os.WriteFile("a.txt", bytes.Repeat([]byte(strings.Repeat("a", 1<<14)+" cat\n"), 260), 0o666))
	job := launch(t, 3, smallRun+" --steps 2 --out 3").succeeds(t)
	if said := job.stderr.String(); !strings.Contains(said, "Learning a tokenizer") || strings.Contains(said, "Waiting") {
		t.Errorf("rank 0 showed no progress:\n%s", said)
	}
	launch(t, 0, smallRun+" --steps 2 --out 0").succeeds(t)
	followsCurve(t, "3", "0")
}

func TestMPIJobsEndPromptlyAndResumeOnOtherRanks(t *testing.T) {
	inFolderWithTexts(t)
	// mpirun would wait a second before each of SIGTERM and SIGKILL, and a fast machine finishes the run in that time.
	// The case "stopped" is what the ranks see in between.
	t.Setenv("OMPI_MCA_odls_base_sigkill_timeout", "0")
	launch(t, 0, longRun+" --out unbroken").succeeds(t)
	for _, c := range []struct {
		dir, victims string
		signal       syscall.Signal
		resumers     int
	}{
		{"interrupted", "", syscall.SIGINT, 0}, {"stopped", "pid0 pid1", syscall.SIGTERM, 0}, {"stopped1", "pid1", syscall.SIGTERM, 0},
		{"killed0", "pid0", syscall.SIGKILL, 2}, {"killed1", "pid1", syscall.SIGKILL, 1},
	} {
		job := launch(t, 2, longRun+" --out "+c.dir)
		for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
			if info, err := os.Stat(c.dir + "/resume.state"); err == nil && info.Size() > 1e5 { // it has weights
				break
			} else if time.Since(began) > time.Minute {
				t.Fatal("there is no checkpoint")
			}
		}
		if c.victims == "" {
			mustDo(t, job.Process.Signal(c.signal))
		}
		for victim := range strings.FieldsSeq(c.victims) {
			text, _ := os.ReadFile(victim)
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			mustDo(t, err)
			mustDo(t, syscall.Kill(pid, c.signal))
		}
		began := time.Now()
		if err := job.Wait(); err == nil || time.Since(began) > 30*time.Second {
			t.Fatalf("%s: the job ended with %v after %v", c.dir, err, time.Since(began))
		}
		if c.signal == syscall.SIGTERM && !strings.Contains(job.stderr.String(), "Saved at step") {
			t.Errorf("rank 0 did not save when another was told to stop:\n%s", &job.stderr)
		}
		resumed := launch(t, c.resumers, "minigpt train --json --threads 1 --resume --out "+c.dir).succeeds(t)
		if !strings.Contains(resumed.stderr.String(), "Resuming after step") {
			t.Errorf("%s did not resume:\n%s", c.dir, &resumed.stderr)
		}
		followsCurve(t, c.dir, "unbroken")
	}
}

func TestMPIRanksThatDifferRefuseToStart(t *testing.T) {
	inFolderWithTexts(t)
	mustDo(t, os.Link("a.txt", "only0.txt"))
	mustDo(t, os.Link("a.txt", "text0.txt"))
	mustDo(t, os.Link("b.txt", "text1.txt"))
	for command, want := range map[string]string{
		strings.Replace(shortRun, "a.txt", "text$R.txt", 1):   "minigpt: rank 1 has other data than rank 0",
		strings.Replace(shortRun, "a.txt", "only$R.txt", 1):   "minigpt: rank 1: ",
		shortRun + " --seed $R":                               "minigpt: rank 1 has seed 1, not 0",
		shortRun + " --set batch_size=1 --set accumulation=1": "minigpt: batch_size is 1, but each of the 2 ranks",
		shortRun + " --set widht=1":                           "widht",
	} {
		job := launch(t, 2, command+" --out run")
		if err := job.Wait(); err == nil || strings.Count(job.stderr.String(), want) != 1 {
			t.Errorf("%s: got %v, want %q once in:\n%s", command, err, want, &job.stderr)
		}
		if _, err := os.Stat("run"); err == nil {
			t.Fatalf("%s made a folder", command)
		}
	}
}
