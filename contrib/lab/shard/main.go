// Shard divides the lab's tests into parts that can run on separate machines, or at separate times.
//
// `shard 2/4 PACKAGES` prints a pattern for go test's -skip flag, which leaves only the second of four shards to run.
// A test's shard depends on its name alone, so adding a test moves no other.
package main

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) < 3 {
		log.Fatal("usage: shard NUMBER/COUNT PACKAGE...")
	}
	chosen, err := parseShard(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	tests, err := listTests(os.Args[2:])
	if err != nil {
		log.Fatal(err)
	}
	pattern, err := chosen.skipPattern(tests)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pattern)
}

// shard is one of count parts. Its number starts at 1.
type shard struct{ number, count uint64 }

func parseShard(text string) (shard, error) {
	before, after, _ := strings.Cut(text, "/")
	number, numberErr := strconv.ParseUint(before, 10, 64)
	count, countErr := strconv.ParseUint(after, 10, 64)
	if numberErr != nil || countErr != nil || number < 1 || number > count {
		return shard{}, fmt.Errorf("SHARD is %q: it must be NUMBER/COUNT with a NUMBER from 1 to COUNT, such as 2/4", text)
	}
	return shard{number, count}, nil
}

func (s shard) holds(test string) bool {
	sum := sha256.Sum256([]byte(test))
	return binary.BigEndian.Uint64(sum[:])%s.count == s.number-1
}

// skipPattern matches the tests of all other shards. It refuses an empty shard, which would pass having shown nothing.
func (s shard) skipPattern(tests []string) (string, error) {
	var others []string
	for _, test := range tests {
		if !s.holds(test) {
			others = append(others, test)
		}
	}
	if len(others) == len(tests) {
		return "", fmt.Errorf("shard %d/%d holds none of the %d tests: use fewer shards", s.number, s.count, len(tests))
	}
	return "^(" + strings.Join(others, "|") + ")$", nil
}

// testName tells the names in go test's listing from its line about each package.
var testName = regexp.MustCompile(`(?m)^(Test|Fuzz|Example)\S*$`)

func listTests(packages []string) ([]string, error) {
	args := append([]string{"test", "-tags", "lab", "-list", "."}, packages...)
	listing, err := exec.Command("go", args...).CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("cannot list the tests: %w\n%s", err, listing)
	}
	return testName.FindAllString(string(listing), -1), nil
}
