//go:build manual

package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// Only the packaging builds this, which keeps a Markdown parser out of lunctl.
func init() {
	extraCommands = append(extraCommands, &cobra.Command{
		Use: "manual DIR", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			root.DisableAutoGenTag = true
			root.CompletionOptions.HiddenDefaultCmd = true
			root.Long += "\n\nThe daemon is lund(8), and its files are in lund.toml(5). Each command has a page of its own.\n\n# COMMANDS\n"
			for _, c := range root.Commands() {
				if c.IsAvailableCommand() {
					root.Long += "\n**" + c.Name() + "**\n: " + c.Short + "\n"
				}
				c.Hidden = c.Hidden || c.Name() == "completion"
				c.Flags().VisitAll(func(f *pflag.Flag) {
					// The generator would show the value as ="", and the breaks that fit --help to 80 columns.
					kind, usage := pflag.UnquoteUsage(f)
					f.Usage = strings.ReplaceAll(usage, "\n", " ")
					if f.NoOptDefVal == "" {
						f.DefValue = kind
					}
				})
			}
			return doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "lund", Manual: "lund"}, args[0])
		},
	})
}
