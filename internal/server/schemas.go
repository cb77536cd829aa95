package server

import (
	"sync"
	"time"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/text/grammar"
)

const (
	// A request's schemas together have this much text, and this long to compile, which an ordinary one does in milliseconds.
	maxSchemaBytes        = 384 << 10
	maxCompileTime        = 5 * time.Second
	allCachedGrammarBytes = 16 << 20
)

// schemaCache spares repeated requests their compiling.
type schemaCache struct {
	mutex  sync.Mutex
	byText map[string]*grammar.Grammar
	bytes  int64
}

func (c *schemaCache) compile(schema string) (*grammar.Grammar, error) {
	c.mutex.Lock()
	g := c.byText[schema]
	c.mutex.Unlock()
	if g != nil {
		return g, nil
	}
	g, err := grammar.FromSchema([]byte(schema))
	if err == nil && g.Size() <= allCachedGrammarBytes {
		c.keep(schema, g)
	}
	return g, err
}

func (c *schemaCache) keep(schema string, g *grammar.Grammar) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.byText[schema] != nil {
		return
	} else if c.byText == nil {
		c.byText = map[string]*grammar.Grammar{}
	}
	c.bytes += g.Size()
	for other := range c.byText { // at random, so that a cycle of too many tools still finds some
		if c.bytes <= allCachedGrammarBytes {
			break
		}
		c.bytes -= c.byText[other].Size()
		delete(c.byText, other)
	}
	c.byText[schema] = g
}

// compilation compiles the schemas of one request, within its turn at admission.
type compilation struct {
	cache   *schemaCache
	request *fields
	job     *job
	began   time.Time
	text    int
}

func (s *server) newCompilation(f *fields, j *job) *compilation {
	return &compilation{cache: &s.schemas, request: f, job: j, began: time.Now()}
}

// compile does nothing once the request has a fault.
func (c *compilation) compile(schema string) (*grammar.Grammar, error) {
	if c.text > 0 && (c.text+len(schema) > maxSchemaBytes || time.Since(c.began) > maxCompileTime) {
		c.request.fail("tools", "have over %d KiB of schemas, or take over %v to compile; send fewer or simpler ones", maxSchemaBytes>>10, maxCompileTime)
	}
	if *c.request.err != nil {
		return nil, *c.request.err
	}
	c.text += len(schema)
	g, err := c.cache.compile(schema)
	if err == nil {
		c.job.grammarBytes += g.Size()
	}
	return g, err
}

// readResponseFormat returns nil for plain text.
func (c *compilation) readResponseFormat() *grammar.Grammar {
	const name = "response_format"
	if !c.request.has(name) {
		return nil
	}
	f := c.request.object(name, c.request.values[name])
	f.require("type")
	kind := f.text("type")
	switch {
	case f.has("schema"): // where llama.cpp takes one
		f.fail("schema", `is in the wrong place; send {"type": "json_schema", "json_schema": {"schema": ...}}`)
	case f.has("json_schema") && kind != "json_schema":
		f.fail("type", `must be "json_schema" to go with a schema, not %.40q`, kind)
	case kind == "json_object":
		return grammar.AnyObject()
	case kind == "json_schema":
		f.require("json_schema")
		f = f.object("json_schema", f.values["json_schema"])
		f.require("schema")
		g, err := c.compile(string(f.values["schema"]))
		if err != nil {
			f.fail("schema", "is refused: %v", err)
		}
		return g
	case kind != "text":
		f.fail("type", `must be "text", "json_object" or "json_schema", not %.40q`, kind)
	}
	return nil
}

// hold keeps the job's output within g, which nothing but a limit may then end sooner.
func (j *job) hold(f *fields, g *grammar.Grammar) {
	const reason = "cannot go with a response_format, a required call or a strict tool, whose JSON must end where it is whole; leave it out"
	switch o := &j.options; {
	case o.IgnoreEOS:
		f.fail("ignore_eos", reason)
	case len(o.Stop) > 0:
		f.fail("stop", reason)
	default:
		o.Schema = (*inference.Schema)(g)
	}
}
