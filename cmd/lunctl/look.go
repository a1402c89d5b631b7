package main

import (
	"cmp"
	"strings"
)

// look is what standard output can show.
type look struct {
	colour  bool
	unicode bool
}

func lookOf(terminal bool, getenv func(string) string) look {
	locale := strings.ToLower(cmp.Or(getenv("LC_ALL"), getenv("LC_CTYPE"), getenv("LANG")))
	return look{
		colour:  terminal && getenv("NO_COLOR") == "" && getenv("TERM") != "dumb",
		unicode: strings.Contains(strings.ReplaceAll(locale, "-", ""), "utf8"),
	}
}

// concern is how much something should worry an operator.
type concern int

const (
	noConcern concern = iota // it is neither well nor ill
	fine
	warning
	critical
)

func (c concern) exitStatus() int {
	return map[concern]int{warning: exitWarning, critical: exitCritical}[c]
}

// paint takes text that is clean already. The words say all that the colour does.
func (l look) paint(c concern, text string) string {
	if !l.colour || c == noConcern {
		return text
	}
	return "\x1b[" + map[concern]string{fine: "32", warning: "1;33", critical: "1;31"}[c] + "m" + text + "\x1b[0m"
}

// branch returns how a child begins in a tree, and what stands before its further lines.
func (l look) branch(last bool) (first, rest string) {
	switch {
	case l.unicode && last:
		return "└─", "  "
	case l.unicode:
		return "├─", "│ "
	case last:
		return "`-", "  "
	}
	return "|-", "| "
}
