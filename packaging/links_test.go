package packaging_test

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
	fencedCode  = regexp.MustCompile("(?ms)^```.*?^```")
	inlineCode  = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)]*)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ +(.+)$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors returns the anchors that GitHub gives to a page's headings.
func anchors(page string) (all []string) {
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(fencedCode.ReplaceAllString(page, ""), -1) {
		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		earlier := seen[anchor]
		seen[anchor]++
		if earlier > 0 {
			anchor = fmt.Sprintf("%s-%d", anchor, earlier)
		}
		all = append(all, anchor)
	}
	return all
}

// brokenLinks returns the relative links on a page that lead to no file, or to no heading in it.
func brokenLinks(t *testing.T, root fs.FS, name string) (broken []string) {
	t.Helper()
	page, err := fs.ReadFile(root, name)
	if err != nil {
		t.Fatal(err)
	}
	prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(string(page), ""), "")
	for _, match := range link.FindAllStringSubmatch(prose, -1) {
		if strings.Contains(match[1], "://") {
			continue
		}
		file, anchor, hasAnchor := strings.Cut(match[1], "#")
		target := name
		if file != "" {
			target = path.Join(path.Dir(name), file)
		}
		text, err := fs.ReadFile(root, target)
		if err != nil || (hasAnchor && !slices.Contains(anchors(string(text)), anchor)) {
			broken = append(broken, match[1])
		}
	}
	return broken
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	root := os.DirFS("..")
	pages, err := fs.Glob(root, "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	for _, page := range append(pages, "README.md") {
		for _, target := range brokenLinks(t, root, page) {
			t.Errorf("%s: broken link to %s", page, target)
		}
	}
}

func TestBrokenLinksAreFound(t *testing.T) {
	root := fstest.MapFS{
		"README.md": {Data: []byte("# Top\n[a](#top) [b](docs/a.md#the-units-lundtoml) [c](docs/a.md#twice-1) [d](https://example.org) `[e](code)`\n" +
			"[f](#twice) [g](a.md) [h](docs/a.md#comment)\n")},
		"docs/a.md": {Data: []byte("# The unit's `lund.toml`\n## Twice\n## Twice\n```sh\n# comment\n```\n")},
	}
	got, want := brokenLinks(t, root, "README.md"), []string{"#twice", "a.md", "docs/a.md#comment"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
