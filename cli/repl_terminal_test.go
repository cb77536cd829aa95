//go:build unix

package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/term"
)

const pasteOn, pasteOff = "\x1b[?2004h", "\x1b[?2004l"

// replTerminal is the real program behind a pseudo-terminal.
type replTerminal struct {
	t        *testing.T
	cmd      *exec.Cmd
	keyboard *os.File
	initial  term.State

	mutex  sync.Mutex
	unread string
}

func startREPL(t *testing.T, dir string, env ...string) *replTerminal {
	keyboard, tty, err := pty.Open()
	if err != nil {
		t.Skipf("this system has no pseudo-terminal: %v", err)
	}
	if err := writeTestModels(dir); err != nil {
		t.Fatal(err)
	}
	r := &replTerminal{t: t, keyboard: keyboard, cmd: exec.Command("minigpt", "repl", "-m", "scripted", "-n", "1000000000", "--threads", "1")}
	r.initial = r.state()
	r.cmd.Dir, r.cmd.Stdin, r.cmd.Stdout, r.cmd.Stderr = dir, tty, tty, tty
	r.cmd.Env = append(append(os.Environ(), "TERM=xterm", "NO_COLOR=1", "INPUTRC="+os.DevNull, "MINIGPT_HISTORY="+filepath.Join(dir, "history")), env...)
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	if err := r.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _, _ = r.cmd.Process.Kill(), tty.Close(), keyboard.Close() })
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := keyboard.Read(buffer)
			if err != nil {
				return
			}
			r.mutex.Lock()
			r.unread += string(buffer[:n])
			r.mutex.Unlock()
		}
	}()
	return r
}

func (r *replTerminal) state() term.State {
	state, err := term.GetState(int(r.keyboard.Fd()))
	if err != nil {
		r.t.Fatal(err)
	}
	return *state
}

// press types keys, and then waits for each text in turn.
func (r *replTerminal) press(keys string, texts ...string) {
	r.t.Helper()
	if _, err := r.keyboard.WriteString(keys); err != nil {
		r.t.Fatal(err)
	}
	for deadline := time.Now().Add(30 * time.Second); len(texts) > 0; time.Sleep(time.Millisecond) {
		r.mutex.Lock()
		before, after, found := strings.Cut(r.unread, texts[0])
		if found {
			r.unread, texts = after, texts[1:]
		}
		r.mutex.Unlock()
		if !found && time.Now().After(deadline) {
			r.t.Fatalf("after %q there is no %q in %q", keys, texts[0], before[max(len(before)-600, 0):])
		}
	}
}

func (r *replTerminal) wantExit(code int) {
	r.t.Helper()
	defer time.AfterFunc(30*time.Second, func() { _ = r.cmd.Process.Kill() }).Stop()
	if err := r.cmd.Wait(); r.cmd.ProcessState.ExitCode() != code {
		r.t.Errorf("it ended with %v, want the code %d", err, code)
	}
	if r.state() != r.initial {
		r.t.Error("the terminal was not restored")
	}
}

func TestREPLSurvivesCtrlC(t *testing.T) {
	r := startREPL(t, t.TempDir())
	r.press("", pasteOn)
	for range 3 {
		r.press("z\r", "zzzzzz")
		r.press("\x03", "Stopped.", pasteOn)
	}
	r.press("discarded\x03", pasteOn)
	r.press("/reset\r", "Starting again.", pasteOn)
	r.press("/nothing\r", "error:", pasteOn)
	r.press("!\r", `!\x1b`, pasteOn)
	r.press("\x04", pasteOff)
	r.wantExit(0)
}

func TestREPLEditsLines(t *testing.T) {
	const left, up = "\x1b[D", "\x1b[A"
	dir := t.TempDir()
	r := startREPL(t, dir)
	r.press("", pasteOn)
	for keys, want := range map[string]string{
		"日本語\x7fé a" + left + left + left + "中文\x05": "日本中文é a",
		"one\\\rtwo\x1b\ra":                   "one\r\ntwo\r\na",
		"\"\"\"\r/one\ra\r\"\"\"":             "/one\r\na",
		"\x1b[200~one\\\r\t😀\x07\ra\x1b[201~": "one\\\r\n\t😀\\a\r\na",
	} {
		r.press(keys+"\r", want+"bcd\r\n", pasteOn)
	}
	r.press("/temp\t0.25\r", "temperature is now 0.25.", pasteOn)
	r.press("\x04")
	r.wantExit(0)

	r = startREPL(t, dir)
	r.press("", pasteOn)
	r.press(up+"\r", "temperature is now 0.25.", pasteOn)
	if err := r.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	r.press("", pasteOff)
	r.wantExit(exitInterrupted)
}

func TestREPLOnADumbTerminal(t *testing.T) {
	r := startREPL(t, t.TempDir(), "TERM=dumb")
	r.press("", ">>> ")
	r.press("z\r", "zzzzzz")
	r.press("\x03", "Stopped.", ">>> ")
	r.press("\x04")
	r.wantExit(0)
}
