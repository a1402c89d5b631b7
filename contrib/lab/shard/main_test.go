package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// runBy returns the tests that a shard's pattern does not skip.
func runBy(t *testing.T, s shard, tests []string) []string {
	t.Helper()
	pattern, err := s.skipPattern(tests)
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(slices.Clone(tests), regexp.MustCompile(pattern).MatchString)
}

// numberedTests has names that begin with other names, such as Test1 and Test10.
func numberedTests(count int) []string {
	var tests []string
	for i := range count {
		tests = append(tests, fmt.Sprint("Test", i))
	}
	return tests
}

func TestEveryTestIsInExactlyOneShard(t *testing.T) {
	tests := numberedTests(150)
	for count := uint64(1); count <= 8; count++ {
		runs := map[string]int{}
		for number := uint64(1); number <= count; number++ {
			for _, test := range runBy(t, shard{number, count}, tests) {
				runs[test]++
			}
		}
		for _, test := range tests {
			if runs[test] != 1 {
				t.Errorf("%s is in %d of %d shards", test, runs[test], count)
			}
		}
	}
}

func TestANewTestMovesNoOther(t *testing.T) {
	tests := numberedTests(150)
	before := runBy(t, shard{2, 4}, tests)

	after := runBy(t, shard{2, 4}, append([]string{"TestNew"}, tests...))

	after = slices.DeleteFunc(after, func(test string) bool { return test == "TestNew" })
	if !slices.Equal(before, after) {
		t.Errorf("the shard held %v, and now holds %v", before, after)
	}
}

func TestAnEmptyShardIsRefused(t *testing.T) {
	_, err := shard{1, 1 << 40}.skipPattern(numberedTests(3))
	if err == nil || !strings.Contains(err.Error(), "fewer shards") {
		t.Errorf("got the error %v", err)
	}
}

func TestOnlyANumberWithinACountIsAShard(t *testing.T) {
	got, err := parseShard("2/4")
	if err != nil || got != (shard{2, 4}) {
		t.Errorf("2/4 gives %v and the error %v", got, err)
	}
	for _, text := range []string{"", "2", "0/4", "5/4", "1/0", "-1/4", "2/", "/4", "1/2/3", "two/4", "2 / 4"} {
		_, err := parseShard(text)
		if err == nil || !strings.Contains(err.Error(), "such as 2/4") {
			t.Errorf("%q gives the error %v", text, err)
		}
	}
}
