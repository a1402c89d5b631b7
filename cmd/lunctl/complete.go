package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// completionTimeout is as long as a person will wait after pressing tab.
const completionTimeout = 3 * time.Second

// addCompletions has the shell offer volumes, their directories, and the words that a flag takes.
func (a *app) addCompletions(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if !strings.HasSuffix(f.Name, "-file") && f.Name != "directory" {
				words := map[string][]string{"fs": {"ext4", "xfs"}, "takeover": {"never", "if-dead", "force"}, "ride-out": {"forever"}}[f.Name]
				cobra.CheckErr(cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
			}
		})
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
			defer cancel()
			var words []string
			switch name := cmd.Name(); {
			case name == "mount" && len(args) == 1:
				return nil, cobra.ShellCompDirectiveFilterDirs
			case name == "adopt" && len(args) == 1:
				return nil, cobra.ShellCompDirectiveDefault
			case len(args) > 0:
			case name == "unmount":
				volumes, _ := a.lund.Volumes(ctx) // a prompt is no place for an error
				for _, v := range volumes {
					for _, m := range v.Mounts {
						words = append(words, m.Directory)
					}
				}
			case slices.Contains([]string{"detach", "update", "resize", "repair", "mount", "status", "watch", "wait"}, name):
				volumes, _ := a.lund.Volumes(ctx)
				for _, v := range volumes {
					words = append(words, v.Name)
				}
			}
			return slices.DeleteFunc(words, func(word string) bool { return word != clean(word) }), cobra.ShellCompDirectiveNoFileComp
		}
	}
}
