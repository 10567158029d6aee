package main

import "os"

type number int

//go:noinline
func (n number) half() number { return n / 2 }

func main() { os.Exit(int(number(len(os.Args)).half())) }
