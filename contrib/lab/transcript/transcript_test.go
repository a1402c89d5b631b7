package transcript

import (
	"slices"
	"testing"
)

func TestParse(t *testing.T) {
	const page = "# Top\n```console\n$ one \\\n    --flag\nfirst\nsecond\nb$ two\n```\n" +
		"## Next\n```ini\n# /etc/file\nkey=1\n```\n```sh\n# no file\n$ no command\n```\n"
	want := []Step{
		{Heading: "Top", Command: "one \\\n    --flag", Output: "first\nsecond"},
		{Heading: "Top", Host: "b", Command: "two"},
		{Heading: "Next", File: "/etc/file", Content: "# /etc/file\nkey=1\n"},
	}
	if got := Parse(page); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestShows(t *testing.T) {
	for _, test := range []struct {
		shown, printed string
		want           bool
	}{
		{"", "\n", true},
		{"", "a warning\n", false},
		{"up  for 3s  sda", "up for 2m10s sdab\n", true},
		{"up  for 3s  sda", "down for 3s sda\n", false},
		{"Ride-out: 120s", "Ride-out: 60s", false},
		{"2/2 paths", "1/2 paths", false},
		{"first\n...\nlast", "first\none\ntwo\nlast\n", true},
		{"first\n...\nlast", "first\nlast\nmore\n", false},
	} {
		if got := (Step{Output: test.shown}).Shows(test.printed); got != test.want {
			t.Errorf("%q shows %q: got %t", test.shown, test.printed, got)
		}
	}
}
