// This program is a web service with a model inside. It sorts reviews by scoring each label
// as the model's reply. Requests that arrive together share a batch.
//
//	go run . &
//	curl -d 'It broke on the first day.' http://127.0.0.1:8080/label
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/minigpt-go/minigpt"
)

const examples = `Review: The soup was cold and the waiter was rude.
Sentiment: negative

Review: Wonderful food, and we will be back soon.
Sentiment: positive

`

var labels = []string{" negative", " positive"}

func main() {
	name := flag.String("m", "HuggingFaceTB/SmolLM2-135M-Instruct", "a folder, a GGUF file or a Hugging Face id")
	address := flag.String("address", "127.0.0.1:8080", "where to listen")
	flag.Parse()
	m, err := minigpt.Open(context.Background(), *name, minigpt.Options{Weights: "int8"})
	if err != nil {
		log.Fatal(err)
	}

	http.HandleFunc("POST /label", func(w http.ResponseWriter, r *http.Request) {
		review, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 4096))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		scores, err := m.Score(r.Context(), examples+"Review: "+string(review)+"\nSentiment:", labels...)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		fmt.Fprintln(w, labels[slices.Index(scores, slices.Max(scores))][1:])
	})

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("http://%s/label\n", listener.Addr())
	log.Fatal((&http.Server{ReadTimeout: 10 * time.Second}).Serve(listener))
}
