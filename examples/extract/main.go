// This program fills a struct from a sentence. The schema holds the model to JSON that fits it.
//
//	go run . "Ada Lovelace was born in London in 1815."
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"

	"github.com/minigpt-go/minigpt"
	"github.com/minigpt-go/minigpt/inference"
)

type person struct {
	Name string `json:"name"`
	City string `json:"city"`
	Year int    `json:"year"`
}

const schema = `{"type": "object", "required": ["name", "city", "year"], "properties": {
	"name": {"type": "string", "maxLength": 60}, "city": {"type": "string", "maxLength": 60}, "year": {"type": "integer"}}}`

func main() {
	name := flag.String("m", "HuggingFaceTB/SmolLM2-135M-Instruct", "a folder, a GGUF file or a Hugging Face id")
	if flag.Parse(); flag.NArg() != 1 {
		log.Fatal("give one sentence about a person, in quotes")
	}
	ctx := context.Background()
	m := must(minigpt.Open(ctx, *name, minigpt.Options{}))
	defer m.Close()

	options := m.Defaults()
	options.Temperature, options.Schema = 0, must(inference.NewSchema([]byte(schema)))
	// The model does not see the schema, so the prompt says what is wanted.
	question := flag.Arg(0) + "\n\nGive the person's name, city and year as JSON."
	reply := must(m.Chat(ctx, []inference.Message{{Role: "user", Content: question}}, options))

	var p person
	if err := json.Unmarshal([]byte(reply.Text), &p); err != nil {
		log.Fatalf("the reply ended early, with %s: %v", reply.FinishReason, err)
	}
	fmt.Printf("%+v\n", p)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
