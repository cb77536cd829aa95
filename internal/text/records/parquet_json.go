package records

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/parquet-go/parquet-go"
)

// inOrder readies a nested value for JSON. A tool's keys reach the prompt, so a group's stay in the
// file's order. Its nulls are left out, since a group has the keys of every row. Text that a writer
// did not mark as such does not turn into base64.
func inOrder(value any, node parquet.Node) any {
	switch value := value.(type) {
	case []byte:
		return string(value)
	case []any:
		for i := range value {
			value[i] = inOrder(value[i], node)
		}
	case map[string]any:
		return newGroup(value, node)
	}
	return value
}

type group struct {
	keys   []string
	values map[string]any
}

func newGroup(values map[string]any, node parquet.Node) group {
	lacks := func(field parquet.Field) bool { _, ok := values[field.Name()]; return !ok }
	for len(node.Fields()) == 1 && lacks(node.Fields()[0]) { // the levels that spell a list
		node = node.Fields()[0]
	}
	g := group{values: values}
	if fields := node.Fields(); len(fields) == len(values) && !slices.ContainsFunc(fields, lacks) {
		for _, field := range fields {
			if key := field.Name(); values[key] != nil {
				g.keys, values[key] = append(g.keys, key), inOrder(values[key], field)
			}
		}
		return g
	}
	for _, key := range slices.Sorted(maps.Keys(values)) { // a map, which has lost its order
		g.keys, values[key] = append(g.keys, key), inOrder(values[key], node)
	}
	return g
}

func (g group) MarshalJSON() ([]byte, error) {
	members := make([][]byte, len(g.keys))
	for i, key := range g.keys {
		member, err := json.Marshal(map[string]any{key: g.values[key]})
		if err != nil {
			return nil, err
		}
		members[i] = member[1 : len(member)-1]
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}")), nil
}
