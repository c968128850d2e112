package links

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var (
	codeBlock   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ +(.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func TestEveryLinkInTheRepositoryResolves(t *testing.T) {
	pages := readPages(t, os.DirFS("../../.."))
	if pages["README.md"] == "" {
		t.Fatal("the repository's README.md was not found")
	}
	for _, broken := range brokenLinks(os.DirFS("../../.."), pages) {
		t.Error(broken)
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	files := fstest.MapFS{
		"a.md": {Data: []byte("# Top\n[1](docs/b.md#a-nodes-kvd-flags) [2](#top) [3](https://example.com/x) [4](docs)\n" +
			"[5](docs/c.md) [6](docs/b.md#comment) [7](#bottom) `f[8](x)`\n")},
		"docs/b.md": {Data: []byte("## A node's `kvd` flags\n```sh\n# comment\n[9](x)\n```\n[10](../a.md) ![11](a.png)\n")},
	}
	want := []string{
		"a.md links to #bottom: no such heading",
		"a.md links to docs/b.md#comment: no such heading",
		"a.md links to docs/c.md: no such file",
		"docs/b.md links to a.png: no such file",
	}
	if got := brokenLinks(files, readPages(t, files)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// readPages returns the text of each Markdown file by its path, without code blocks.
func readPages(t *testing.T, files fs.FS) map[string]string {
	t.Helper()
	pages := map[string]string{}
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == ".git" || entry.Name() == "node_modules"):
			return fs.SkipDir
		case path.Ext(name) != ".md":
			return nil
		}
		text, err := fs.ReadFile(files, name)
		pages[name] = codeBlock.ReplaceAllString(string(text), "")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

func brokenLinks(files fs.FS, pages map[string]string) []string {
	var broken []string
	for name, text := range pages {
		for _, match := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(text, ""), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(match[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(files, target); err != nil {
				broken = append(broken, fmt.Sprintf("%s links to %s: no such file", name, match[1]))
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				broken = append(broken, fmt.Sprintf("%s links to %s: no such heading", name, match[1]))
			}
		}
	}
	slices.Sort(broken)
	return broken
}

// anchors names a page's headings as GitHub does.
func anchors(page string) []string {
	var names []string
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}
