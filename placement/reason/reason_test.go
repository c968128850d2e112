package reason

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestKeysInReasonsAreShortAndEscaped(t *testing.T) {
	text := ShowKey(keyspace.Encode("shop", 0, []byte("\x1b[2J\n"+strings.Repeat("k", 4000))))
	if strings.ContainsAny(text, "\x1b\n") || len(text) > 200 {
		t.Errorf("shown as %q", text)
	}
}

func TestEveryKeyGoesThroughTheCallersFunction(t *testing.T) {
	key := keyspace.Encode("shop", 0, []byte("secret"))
	hide := func(a keyspace.Address) string { return "a key of " + string(a.Tenant()) }
	for want, r := range map[string]Reason{
		"80% of its load is at a key of shop, and no":   ReadHotRange{NotSplit: OneKey{Key: key, Share: 0.8}},
		"take the Adds to counter a key of shop, and":   SplitLanes{Lanes: Lanes{Counter: key}},
		"the range from a key of shop to a key of shop": Released{Key: key, End: key.Next()},
		"New keys under a key of shop keep rising":      NotDone{Planned: HotSequence{Sequence: Sequence{Prefix: key}}},
	} {
		if hidden := Text(r, hide); !strings.Contains(hidden, want) || strings.Contains(hidden, "secret") || !strings.Contains(Plain(r), `shop/"secret"`) {
			t.Errorf("%T is %q with keys hidden and %q with keys shown; want %q in the first", r, hidden, Plain(r), want)
		}
	}
}

func TestTheSystemPartitionGoesByItsName(t *testing.T) {
	for want, r := range map[string]Reason{
		"The system partition has 1 of its 3 replicas.": UnderReplicated{Partition: keyspace.SystemPartition, Replicas: 1, Wanted: 3},
		"Partition 2 has 1 of its 3 replicas.":          UnderReplicated{Partition: keyspace.FirstPartition, Replicas: 1, Wanted: 3},
		"leadership of the system partition to node 1.": Draining{Node: 2, Partition: keyspace.SystemPartition, To: Node{ID: 1}},
	} {
		if text := Plain(r); !strings.Contains(text, want) {
			t.Errorf("got %q; want %q in it", text, want)
		}
	}
}

func TestBracesInNamesAndKeysAreNotPlaceholders(t *testing.T) {
	for _, r := range []Reason{Verbatim("at {Size}"), TooLarge{SplitKey: keyspace.Encode("shop", 0, []byte("{Size}"))}, Node{Zone: "{Size}"}} {
		if text := Plain(r); !strings.Contains(text, "{Size}") {
			t.Errorf("%T is shown as %q", r, text)
		}
	}
}

// The compiler cannot check the placeholders, so this test reads them from the source.
func TestEveryPlaceholderNamesAFieldOfItsReason(t *testing.T) {
	paths, _ := filepath.Glob("*.go")
	fields, used := map[string]bool{}, []string{} // each as Type.{Field}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		var owner string
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				owner = node.Name.Name
			case *ast.FuncDecl:
				if owner = ""; node.Name.Name == "template" {
					owner = types.ExprString(node.Recv.List[0].Type)
				}
			case *ast.StructType:
				for _, field := range node.Fields.List {
					for _, name := range field.Names {
						fields[owner+".{"+name.Name+"}"] = true
					}
				}
			case *ast.BasicLit:
				for _, name := range placeholder.FindAllString(node.Value, -1) {
					if !strings.HasSuffix(path, "_test.go") {
						used = append(used, owner+"."+name)
					}
				}
			}
		}
	}
	if len(used) == 0 {
		t.Fatal("found no placeholders")
	}
	for _, name := range used {
		if !fields[name] {
			t.Errorf("%s is used in a template, but is no field", name)
		}
	}
}
