package minigpt_test

import (
	"context"
	"fmt"
	"log"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/minigpt-go/minigpt"
	"github.com/minigpt-go/minigpt/inference"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Goroutines that share a Model are batched together.
func Example() {
	ctx := context.Background()
	m := must(minigpt.Open(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", minigpt.Options{Weights: "int8"}))
	defer m.Close()

	var group sync.WaitGroup
	for _, country := range []string{"France", "Japan", "Peru"} {
		group.Go(func() {
			question := []inference.Message{{Role: "user", Content: "What is the capital of " + country + "?"}}
			fmt.Println(must(m.Chat(ctx, question, m.Defaults())).Text)
		})
	}
	group.Wait()
}

func ExampleModel_Generate() {
	ctx := context.Background()
	m := must(minigpt.Open(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", minigpt.Options{}))
	defer m.Close()

	options := m.Defaults()
	options.MaxTokens = 40
	options.Stream = func(chunk inference.Chunk) error {
		_, err := fmt.Print(chunk.Text)
		return err
	}
	must(m.Generate(ctx, "Once upon a time", options))
}

func ExampleModel_Chat() {
	ctx := context.Background()
	m := must(minigpt.Open(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", minigpt.Options{}))
	defer m.Close()

	reply := must(m.Chat(ctx, []inference.Message{
		{Role: "system", Content: "Answer in one sentence."},
		{Role: "user", Content: "What is the capital of France?"},
	}, m.Defaults()))
	fmt.Println(reply.Text)
}

// A last message from the assistant is the start of its reply.
func ExampleModel_Chat_continue() {
	ctx := context.Background()
	m := must(minigpt.Open(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", minigpt.Options{}))
	defer m.Close()

	options := m.Defaults()
	options.Stop = []string{"."}
	rest := must(m.Chat(ctx, []inference.Message{
		{Role: "user", Content: "Name three fruits."},
		{Role: "assistant", Content: "Apples, pears and"},
	}, options))
	fmt.Println("Apples, pears and" + rest.Text)
}

func ExampleModel_Score() {
	ctx := context.Background()
	m := must(minigpt.Open(ctx, "HuggingFaceTB/SmolLM2-135M-Instruct", minigpt.Options{}))
	defer m.Close()

	cities := []string{" Paris", " Buenos Aires"}
	for i, logProb := range must(m.Score(ctx, "The capital of France is", cities...)) {
		fmt.Printf("%s: %.2g\n", cities[i], math.Exp(logProb))
	}
}

func ExampleModel_Handler() {
	m := must(minigpt.Open(context.Background(), "HuggingFaceTB/SmolLM2-135M-Instruct", minigpt.Options{}))
	defer m.Close()

	mux := http.NewServeMux()
	mux.Handle("/llm/", http.StripPrefix("/llm", m.Handler("secret"))) // so /llm/v1/chat/completions
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	log.Print(server.ListenAndServe())
}
