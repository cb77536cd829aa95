package treeview

import (
	"io"
	"math"

	"github.com/minigpt-go/minigpt/inference"
	"github.com/minigpt-go/minigpt/internal/base/textfile"
)

type jsonTree struct {
	PromptTokenIDs []int32    `json:"prompt_token_ids"`
	Root           jsonNode   `json:"root"`
	Truncated      bool       `json:"truncated"`
	Leaves         []jsonLeaf `json:"leaves"`
}

type jsonNode struct {
	TokenID      int32                  `json:"token_id"`
	Text         string                 `json:"text"`
	Probability  float64                `json:"probability"`
	Entropy      *float64               `json:"entropy"`
	FinishReason inference.FinishReason `json:"finish_reason,omitempty"`
	Omitted      int                    `json:"omitted,omitempty"`
	Children     []jsonNode             `json:"children"`
}

type jsonLeaf struct {
	TokenIDs     []int32                `json:"token_ids"`
	Text         string                 `json:"text"`
	LogProb      float64                `json:"logprob"`
	BranchPoints int                    `json:"branch_points"`
	FinishReason inference.FinishReason `json:"finish_reason"`
}

// JSON writes the tree as one object on a line.
func JSON(w io.Writer, tree *inference.Tree) error {
	report := jsonTree{PromptTokenIDs: tree.PromptTokenIDs, Root: newJSONNode(tree.Root, ""), Truncated: tree.Truncated}
	for _, leaf := range tree.Leaves() {
		// An empty list must print as [], not null.
		leaf.TokenIDs = append([]int32{}, leaf.TokenIDs...)
		report.Leaves = append(report.Leaves, jsonLeaf(leaf))
	}
	return textfile.NewJSONEncoder(w).Encode(report)
}

func newJSONNode(n *inference.TreeNode, held string) jsonNode {
	node := jsonNode{TokenID: n.TokenID, Probability: n.Probability, FinishReason: n.FinishReason, Omitted: n.Omitted}
	node.Text, held = piece(n, held)
	if !math.IsNaN(n.Entropy) {
		node.Entropy = &n.Entropy
	}
	node.Children = make([]jsonNode, len(n.Children))
	for i, child := range n.Children {
		node.Children[i] = newJSONNode(child, held)
	}
	return node
}
