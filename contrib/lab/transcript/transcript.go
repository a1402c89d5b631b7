// Package transcript reads the shell sessions that the manual shows, so that a test can repeat them and compare the output.
//
// A session is a fenced block of the type "console". A line that begins with "$ " is a command, and "a$ " names its host.
// The lines after it are its output, in which a line of "..." stands for any lines.
// Any other fenced block whose first line is a comment with an absolute path is a file for the reader to write.
package transcript

import (
	"regexp"
	"strings"
)

// Step is a command or a file.
type Step struct {
	Heading string // of the section that has it
	Host    string // as the prompt names it, or ""
	Command string
	Output  string

	File, Content string
}

var (
	headingOrBlock = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^```(\\w*)\n(.*?)^```$")
	command        = regexp.MustCompile(`(?m)^([a-z]*)\$ ((?:.*\\\n)*.*)\n`)
	fileName       = regexp.MustCompile(`^# (/\S+)\n`)
)

// Parse returns a page's steps, in order.
func Parse(page string) (steps []Step) {
	heading := ""
	for _, match := range headingOrBlock.FindAllStringSubmatch(page, -1) {
		title, language, body := match[1], match[2], match[3]
		file := fileName.FindStringSubmatch(body)
		switch {
		case title != "":
			heading = title
		case language == "console":
			steps = append(steps, parseSession(heading, body)...)
		case file != nil:
			steps = append(steps, Step{Heading: heading, File: file[1], Content: body})
		}
	}
	return steps
}

func parseSession(heading, body string) (steps []Step) {
	outputs := command.Split(body, -1)[1:]
	for i, match := range command.FindAllStringSubmatch(body, -1) {
		steps = append(steps, Step{Heading: heading, Host: match[1], Command: match[2], Output: strings.TrimSpace(outputs[i])})
	}
	return steps
}

// varying matches what differs from run to run: disks, WWIDs, keys, host ids, ages, and the padding of the columns beside them.
var varying = regexp.MustCompile(`\b(sd[a-z]+|dm-\d+|3[0-9a-f]{32}|0x[0-9a-f]{16}|host [0-9a-f]{4}|for (\d+[hms])+)\b|[ \t]+`)

// Shows reports whether the step's output on the page is what the command has really printed.
func (s Step) Shows(printed string) bool {
	pattern := ""
	for line := range strings.Lines(normalize(s.Output)) {
		if line == "...\n" {
			pattern += `(?:.*\n)*`
		} else {
			pattern += regexp.QuoteMeta(line)
		}
	}
	return regexp.MustCompile(`\A` + pattern + `\z`).MatchString(normalize(printed))
}

func normalize(output string) string {
	return varying.ReplaceAllString(strings.TrimSpace(output), "_") + "\n"
}
