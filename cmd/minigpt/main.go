// Command minigpt trains, tunes, runs and serves small transformers.
package main

import (
	"os"

	"github.com/minigpt-go/minigpt/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
