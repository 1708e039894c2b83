package main

import (
	"time"

	"github.com/spf13/cobra"
)

func (a *app) wait() *cobra.Command {
	var timeout time.Duration
	command := &cobra.Command{
		Use:   "wait RUN",
		Short: "Follow a run to its end; exits 0 only if it completed",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			return a.printEnd(a.Wait(command.Context(), args[0], timeout))
		},
	}
	command.Flags().DurationVar(&timeout, "timeout", 0, "give up after this long, such as 90m, and leave the run going")
	return command
}
