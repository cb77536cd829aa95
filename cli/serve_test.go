package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/minigpt-go/minigpt/cli/internal/bench"
)

func runInProcess(t *testing.T, args string) (code int, stdout, stderr string) {
	var out, messages strings.Builder
	code = run(t.Context(), &streams{out: &out, err: &messages}, strings.Fields(args))
	return code, out.String(), messages.String()
}

func TestServeRefusesBadFlags(t *testing.T) {
	for _, args := range []string{
		"serve --port 65536", "serve --host=", "serve --parallel 0", "serve --max-waiting 0", "serve --api-key=", "serve --api-key é",
		"serve --cache-memory lots", "serve --cache-memory 0", "serve --cache-memory 1,5GB", "serve --allow-origin example.com", "serve --shutdown-timeout -1s",
		"bench serve --url localhost:1", "bench serve --concurrency 0", "bench serve --concurrency 4 --requests 2", "bench serve -n 0",
	} {
		if code, _, stderr := runInProcess(t, args); code != exitUsage {
			t.Errorf("%s gave %d: %s", args, code, stderr)
		}
	}
}

func TestServeUntilASignal(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it sends signals")
	}
	dir := t.TempDir()
	if err := writeTestModels(dir); err != nil {
		t.Fatal(err)
	}
	t.Setenv(apiKeyVariable, "secret")
	for signal, wantCode := range map[os.Signal]int{syscall.SIGTERM: 0, os.Interrupt: exitInterrupted} {
		cmd := exec.CommandContext(t.Context(), "minigpt", "serve", "-m", dir+"/scripted", "--port", "0", "--threads", "1", "--cache-memory", "1MB")
		pipe, _ := cmd.StderrPipe()
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		log := bufio.NewReader(pipe)
		ready, _ := log.ReadString('\n')
		curl, _ := log.ReadString('\n')
		url := regexp.MustCompile(`http://127.0.0.1:\d+`).FindString(ready)
		if url == "" || strings.Contains(ready+curl, "secret") {
			t.Fatalf("it began with %s%s", ready, curl)
		}
		if _, err := exec.LookPath("curl"); err != nil {
			t.Log("there is no curl to try the suggested command with")
		} else if output, err := exec.Command("sh", "-c", curl).Output(); err != nil || !strings.Contains(string(output), `"choices"`) {
			t.Errorf("%s gave %s, %v", curl, output, err)
		}

		const load = " --concurrency 3 --requests 6 --prompt-tokens 1 -n 4 --json"
		var speed bench.ServingSpeed
		if _, stdout, stderr := runInProcess(t, "bench serve --url "+url+load); json.Unmarshal([]byte(stdout), &speed) != nil || speed.NewTokens != 24 {
			t.Errorf("bench serve gave %s%s", stdout, stderr)
		}
		if code, _, stderr := runInProcess(t, "bench serve --api-key wrong --url "+url+"/v1/"+load); code != exitFailure || !strings.Contains(stderr, "401") {
			t.Errorf("a wrong key gave %d: %s", code, stderr)
		}
		if code, _, stderr := runInProcess(t, "serve --port "+url[strings.LastIndex(url, ":")+1:]); code != exitFailure || !strings.Contains(stderr, "another --port") {
			t.Errorf("a port in use gave %d: %s", code, stderr)
		}

		_ = cmd.Process.Signal(signal)
		rest, _ := io.ReadAll(log)
		if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != wantCode || !strings.Contains(string(rest), "shutting down") {
			t.Errorf("%v gave %v after %s", signal, cmd.ProcessState, rest)
		}
	}
}

// The server here refuses unknown fields, counts no usage and stops early.
func TestBenchServeOnAPlainerServer(t *testing.T) {
	var prompts sync.Map
	plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request map[string]any
		if json.NewDecoder(r.Body).Decode(&request) != nil || request["ignore_eos"] != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		if _, repeated := prompts.LoadOrStore(request["prompt"], true); repeated {
			t.Error("a prompt came twice")
		}
		fmt.Fprint(w, ": ping\n\n", `data: {"choices": [{"text": "a"}]}`, "\r\n\r\n", `data:{"choices": [{"text": "b", "finish_reason": "stop"}]}`, "\n\ndata: [DONE]\n\n")
	}))
	defer plain.Close()
	code, stdout, stderr := runInProcess(t, "bench serve --concurrency 2 --url "+plain.URL)
	if code != 0 || !strings.Contains(stdout, "(16 new tokens") || !strings.Contains(stderr, "16 of the 1,024") || !strings.Contains(stderr, "no usage") {
		t.Errorf("it gave %d: %s%s", code, stdout, stderr)
	}
}
