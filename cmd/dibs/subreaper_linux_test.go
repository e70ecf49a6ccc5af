//go:build !portable

package main

var childKinds = []string{"plain", "setsid", "hidden"}

const wrapperLearnsTheCode = true
